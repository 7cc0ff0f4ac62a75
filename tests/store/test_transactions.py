import threading

import pytest
from django.core.management import call_command
from django.db import DatabaseError, IntegrityError, OperationalError, transaction

import queueops
from queueops.models import Event, Job, Key, Step
from queueops.store import db
from queueops.store.operator import many_jobs
from tests.store.puppet import Puppet, at_once, expire, mark, recover
from tests.support.databases import refusing
from tests.support.shop.models import Entry
from tests.support.shop.tasks import echo


def test_no_transition_happens_without_its_event(database):
    worker = Puppet()
    quarantined, _, _, _ = (echo.enqueue() for _ in range(4))
    worker.work("permanent")
    running, in_a_step, expired = worker.claim()
    mark(in_a_step, "start", "charge")
    expire(expired)
    ready, scheduled = echo.enqueue(), echo.using(run_after=600).enqueue()
    transitions = [
        echo.enqueue,
        echo.using(key="k").enqueue,
        lambda: queueops.enqueue_many([echo.prepare()] * 2),
        worker.claim,
        *(lambda end=end: worker.settle(running, end) for end in ("returned", "error", "snoozed", "permanent")),
        recover,
        lambda: mark(running, "start", "charge"),
        lambda: mark(in_a_step, "finish", "charge", "1"),
        lambda: mark(in_a_step, "undo", "charge", "declined"),
        lambda: queueops.requeue(quarantined.id),
        lambda: queueops.complete(quarantined.id),
        lambda: queueops.cancel(ready.id),
        lambda: queueops.cancel(running.job_id),
        lambda: queueops.run_now(scheduled.id),
    ]

    def everything():
        return [list(model.objects.order_by("pk").values()) for model in (Job, Event, Key, Step)]

    before = everything()
    with refusing("INSERT", "queueops_event"):
        for transition in transitions:
            with pytest.raises(DatabaseError, match="refuse"):
                transition()
            assert everything() == before
        assert many_jobs.bulk("cancel", [ready.id], actor="ops").changed == []
    assert everything() == before


def test_the_database_refuses_an_impossible_row(database):
    echo.enqueue()
    impossible = [{"state": state} for state in ("running", "blocked", "dead", "lost")]
    for change in [*impossible, {"token": 1}, {"attempts": 11}, {"priority": 101}]:
        with pytest.raises(IntegrityError):
            Job.objects.update(**change)


def test_the_migration_matches_the_models(sqlite, capsys):
    call_command("makemigrations", "queueops", check=True, dry_run=True)
    assert "No changes" in capsys.readouterr().out


@pytest.mark.databases("postgresql")
def test_the_migration_has_postgresql_vacuum_the_jobs_eagerly(database):
    options = db.vendor().fetch("SELECT reloptions FROM pg_class WHERE relname = 'queueops_job'")[0][0]
    assert options == ["autovacuum_vacuum_scale_factor=0.01", "vacuum_index_cleanup=true"]


def crossing_writers(wrap):
    """Two transactions that each lock one row and then want the other's."""
    rows, both_hold_one = [Entry.objects.create(text="") for _ in range(2)], threading.Barrier(2)
    runs = []

    @db.write
    def cross(tx, first, second):
        runs.append(first)
        if tx.connection.vendor == "postgresql":
            tx.execute("SET LOCAL deadlock_timeout = '20ms'")
        Entry.objects.filter(id=first.id).update(text="first")
        if runs.count(first) == 1:
            both_hold_one.wait()
        return Entry.objects.filter(id=second.id).update(text="second")

    return at_once(wrap(lambda: cross(*rows)), wrap(lambda: cross(*reversed(rows)))), len(runs)


@pytest.mark.databases("postgresql", "mariadb")
def test_the_queues_own_transaction_is_retried_after_a_deadlock(database):
    results, runs = crossing_writers(lambda call: call)
    assert results == [1, 1] and runs > 2


@pytest.mark.databases("postgresql", "mariadb")
def test_a_deadlock_in_a_write_within_another_retries_the_outer_one(database):
    results, runs = crossing_writers(lambda call: db.write(lambda tx: call()))
    assert results == [1, 1] and runs > 2


@pytest.mark.databases("postgresql", "mariadb")
def test_a_deadlock_inside_the_callers_transaction_reaches_the_caller(database):
    results, runs = crossing_writers(transaction.atomic)
    assert {type(result) for result in results} == {int, OperationalError} and runs == 2
