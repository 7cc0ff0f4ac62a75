"""A step that was left open is checked before a person is asked."""

import asyncio
import contextlib
from unittest import mock

import pytest

import queueops
from queueops.testing import run_jobs
from tests.flow.tasks import pass_time
from tests.store.puppet import Puppet, expire, mark, recover
from tests.support.jobs import fresh, where

pytestmark = pytest.mark.slow_on_servers

carrier = None


@pytest.fixture(autouse=True)
def _carrier(monkeypatch):
    monkeypatch.setattr(f"{__name__}.carrier", mock.Mock(**{"ship.return_value": "shipped"}))


@queueops.task(takes_context=True, max_attempts=3)
def ship(context):
    return context.once("ship", carrier.ship, check=carrier.find)


@queueops.task(takes_context=True, max_attempts=3)
async def ship_asynchronously(context):
    return await context.aonce("ship", carrier.ship, check=lambda: asyncio.to_thread(carrier.find))


def findings(job):
    return list(job.events.filter(kind="step_checked").values_list("detail", flat=True))


def cut_off_inside_the_step(verdict):
    job, claim = ship.enqueue(), Puppet().claim_one()
    mark(claim, "start", "ship", has_check=True)
    expire(claim), recover(verdict)
    assert where(job) == "scheduled uncertain"
    return job, claim


@pytest.mark.parametrize("task", [ship, ship_asynchronously])
@pytest.mark.parametrize(
    ("found", "state", "result", "calls", "finding", "said"),
    [
        (["parcel 7"], "completed", "parcel 7", 1, "happened", "had happened"),
        (queueops.NotHappened("no parcel"), "completed", "shipped", 2, "not_happened", "no parcel"),
        ([None], "quarantined", None, 1, "unknown", "returned None"),
        ([False], "quarantined", None, 1, "unknown", "returned False"),
        ([0], "quarantined", None, 1, "unknown", "returned 0"),
        ([[]], "quarantined", None, 1, "unknown", "raise NotHappened"),
        (OSError("no route"), "quarantined", None, 1, "unknown", "OSError: no route"),
        ([{1}], "quarantined", None, 1, "unknown", "cannot be stored"),
    ],
)
def test_what_the_check_finds_decides(sqlite, task, found, state, result, calls, finding, said):
    carrier.ship.side_effect, carrier.find.side_effect = [TimeoutError, "shipped"], found
    job = task.enqueue()
    run_jobs()
    assert (where(job), carrier.find.call_count) == ("scheduled uncertain", 0)
    (job,) = run_jobs(scheduled=True)
    assert (job.state, job.result, carrier.ship.call_count, findings(job)) == (state, result, calls, [finding])
    assert said in job.events.get(kind="step_checked").note


@pytest.mark.parametrize(("verdict", "state", "calls"), [("dead", "completed", 1), ("unknown", "quarantined", 0)])
def test_not_happened_repeats_a_step_only_if_its_former_owner_has_ended(database, verdict, state, calls):
    carrier.find.side_effect = queueops.NotHappened
    job, _ = cut_off_inside_the_step(verdict)
    run_jobs(scheduled=True)
    assert (fresh(job).state, carrier.ship.call_count) == (state, calls)


def test_the_former_owners_word_outranks_not_happened(database):
    carrier.find.side_effect = queueops.NotHappened
    job, claim = cut_off_inside_the_step("unknown")
    assert mark(claim, "finish", "ship", '"parcel 7"').permit == "lost"
    run_jobs(scheduled=True)
    assert (where(job), carrier.ship.call_count) == ("quarantined uncertain", 0)
    assert "has reported that it did" in job.events.get(kind="step_checked").note


@queueops.task(takes_context=True)
def ship_or_else(context):
    with contextlib.suppress(TimeoutError):
        return context.once("ship", carrier.ship, check=carrier.find)
    return "by another carrier"


@pytest.mark.parametrize(
    ("task", "error"),
    [(ship, queueops.UncertainOutcome), (ship, queueops.PermanentError), (ship_or_else, TimeoutError)],
)
def test_no_check_overrules_what_the_handler_has_decided(sqlite, task, error):
    carrier.ship.side_effect = error
    job = task.enqueue()
    run_jobs(scheduled=True)
    assert (where(job), carrier.ship.call_count, carrier.find.call_count) == ("quarantined uncertain", 1, 0)


def test_with_no_attempt_left_a_person_is_asked(sqlite):
    carrier.ship.side_effect, carrier.find.side_effect = TimeoutError, queueops.NotHappened
    job = ship.enqueue()
    run_jobs(scheduled=True)
    assert (where(job), carrier.ship.call_count, findings(job)) == ("quarantined uncertain", 3, ["not_happened"] * 2)
    queueops.requeue(job.id, happened=True, result="parcel 7")
    assert [each.result for each in run_jobs()] == ["parcel 7"]


def test_a_job_that_waits_for_its_check_cannot_end_with_the_step_unanswered(database):
    cancelled, _ = cut_off_inside_the_step("dead")
    assert where(queueops.cancel(cancelled.id)) == "quarantined uncertain"

    bypassed, _ = cut_off_inside_the_step("dead")
    pass_time(3600)
    assert Puppet("new release").work() == "quarantined"
    assert (where(bypassed), carrier.ship.call_count) == ("quarantined uncertain", 0)
