"""A stored bulk action keeps exact counts, whoever carries it on and whatever happens to them."""

from concurrent.futures import ThreadPoolExecutor
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.db import connections

from queueops.exceptions import InvalidTransition
from queueops.models import Audit, BulkAction, BulkPart, Event, Job
from queueops.store import db
from queueops.store.operator import bulk_actions
from queueops.store.operator.orders import Action
from queueops.store.upkeep import restore
from tests.dashboard.situations import failed
from tests.store.puppet import ago


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(bulk_actions, "PART_SIZE", 2)


def begun(count, action=Action.REQUEUE):
    ids = failed(count)
    return bulk_actions.begin(bulk_actions.Plan(action, "ana", "mended", ago(-1), count), ids).pk


def test_a_batch_that_fails_before_its_commit_is_neither_done_nor_counted(database, monkeypatch):
    record = begun(5)
    bulk_actions.advance(record)
    with monkeypatch.context() as patch:
        patch.setattr(BulkAction, "save", lambda *args, **kwargs: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            bulk_actions.advance(record)
    assert BulkAction.objects.get().changed == Job.objects.filter(state="ready").count() == 2
    while bulk_actions.advance(record):
        pass
    assert BulkAction.objects.get().changed == Event.objects.filter(kind="requeued").count() == 5


def test_several_carriers_at_once_count_each_job_once(database):
    record = begun(20)

    def carry(_):
        try:
            while bulk_actions.advance(record):
                pass
        finally:
            connections.close_all()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(carry, range(3)))
    assert list(BulkAction.objects.values_list("status", "changed", "skipped")) == [("finished", 20, {})]
    assert (Audit.objects.count(), BulkPart.objects.count()) == (1, 0)


@pytest.mark.slow
def test_a_worker_carries_an_action_on(database, workers):
    begun(5, Action.CANCEL)
    workers.burst()
    assert BulkAction.objects.get().changed == Job.objects.filter(state="cancelled").count() == 5


def test_a_restored_database_does_not_carry_an_action_on(database):
    record = begun(5)
    bulk_actions.advance(record)
    db.vendor().execute("DELETE FROM queueops_worker")
    restore.after_restore(judge=None, actor="bob")
    assert (bulk_actions.running(), bulk_actions.advance(record)) == ([], None)
    with pytest.raises(InvalidTransition, match="abandoned"):
        bulk_actions.resume(record, actor="ana")


def test_a_command_is_one_entry_in_the_audit_and_can_be_resumed_after_an_interrupt(interrupted):
    failed(5)
    with pytest.raises(CommandError, match="Interrupted"):
        call_command("queueops", "requeue", "--dead", stderr=(said := StringIO()))
    assert "Requeued 2 jobs; 3 not touched." in said.getvalue()
    record = bulk_actions.resume(BulkAction.objects.get().pk, actor="ana").pk
    while bulk_actions.advance(record):
        pass
    assert BulkAction.objects.get().changed == 5
    assert Audit.objects.get().target == "5 jobs (state: dead)"


@pytest.fixture
def interrupted(sqlite, monkeypatch):
    """Ctrl-C comes in the first pause between two batches."""

    def interrupt():
        raise KeyboardInterrupt

    monkeypatch.setattr(db, "breathe", interrupt)
