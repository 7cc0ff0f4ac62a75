"""`context.iterate` as a step: its errors, its attempts, its pauses, and what it refuses."""

import asyncio
from contextlib import suppress

import pytest
from django.db import transaction
from django.test import TestCase

import queueops
from queueops.models import Audit, Job
from queueops.rules.cursors import Cursor, Position
from queueops.testing import run_jobs
from tests.cli.command import cli
from tests.iterating.tasks import (
    add_accounts,
    backfill,
    backfill_asynchronously,
    change,
    changes,
    halfway,
    take_longer_than_the_timeout,
)
from tests.store.puppet import Puppet, ago, report
from tests.support.jobs import fresh, kinds, where
from tests.support.shop.models import Account
from tests.support.shop.tasks import echo
from tests.workflows.scripts import outcome_of, scripted, scripted_asynchronously

BOTH = pytest.mark.parametrize("task", [backfill, backfill_asynchronously], ids=["sync", "async"])


def failing_once_on_each_chunk():
    met = set()

    def change_and_fail(accounts):
        change(accounts)
        if accounts[0].pk not in met:
            met.add(accounts[0].pk)
            raise OSError("reset")

    return change_and_fail


@BOTH
@pytest.mark.parametrize("atomic", [True, False])
def test_it_reports_progress_and_returns_the_count(database, task, atomic):
    add_accounts(25)
    job = task.enqueue(atomic=atomic)
    run_jobs(raise_errors=True)
    assert (fresh(job).result, fresh(job).progress) == (25, {"done": 25, "total": 25, "note": ""})
    assert changes() == {1: 25}
    assert kinds(job) == ["enqueued", "claimed", "step_started", "step_finished", "completed"]


@BOTH
@pytest.mark.parametrize("atomic", [True, False])
def test_it_works_in_a_call_without_a_job(sqlite, task, atomic):
    add_accounts(25)
    assert task.call(atomic=atomic) == 25
    assert changes() == {1: 25} and not Job.objects.exists()


@pytest.mark.parametrize(("atomic", "times"), [(True, 1), (False, 2)])
def test_only_the_failed_chunk_runs_again_and_each_advance_renews_the_attempts(database, deploy, atomic, times):
    add_accounts(60)
    fn = failing_once_on_each_chunk()
    deploy(lambda context: context.iterate("accounts", Account.objects.all(), fn, chunk=10, atomic=atomic))
    job = outcome_of(scheduled=True)
    assert (job.state, job.max_attempts, kinds(job).count("failed")) == ("completed", 3, 6)
    assert changes() == {times: 60}


def test_a_chunk_that_keeps_failing_is_dead_and_a_requeue_goes_on_from_it(sqlite, deploy):
    seen = []
    finals = []

    def handler(context):
        def refuse_seven(numbers):
            if 7 in numbers and "requeued" not in kinds(job):
                finals.append(context.is_final_failure(ValueError()))
                raise ValueError("seven")
            seen.extend(numbers)

        if not seen and context.attempt < 3:
            raise OSError("not yet")
        context.iterate("numbers", range(10), refuse_seven, chunk=3)

    deploy(handler)
    job = scripted.enqueue()
    run_jobs(scheduled=True)
    assert (where(job), finals) == ("dead error", [False, False, True])
    assert "A requeue goes on from its cursor, at 6 of 10" in cli("show", job.id).out
    queueops.requeue(job.id)
    run_jobs(raise_errors=True)
    assert seen == list(range(10))


def test_each_chunk_has_the_whole_timeout(sqlite):
    steady = take_longer_than_the_timeout.enqueue([0.5] * 4)
    hanging = take_longer_than_the_timeout.enqueue([0.1, 3600])
    run_jobs()
    assert (where(steady), where(hanging)) == ("completed", "scheduled timeout")
    assert steady.events.last().note == ""


def test_a_job_that_has_advanced_no_longer_expires(sqlite, deploy):
    deploy(lambda context: context.iterate("numbers", [1, 0], lambda chunk: 1 / chunk[0], chunk=1))
    job = scripted.using(expires=60).enqueue()
    run_jobs()
    assert (where(job), fresh(job).expires_at) == ("scheduled error", None)


def test_the_handlers_note_and_data_stay_beside_the_numbers(sqlite, deploy):
    def handler(context):
        context.progress(0, None, "Importing", data={"file": "a.csv"})
        context.iterate("rows", range(5), list, chunk=2)

    deploy(handler)
    assert outcome_of().progress == {"done": 5, "total": 5, "note": "Importing", "data": {"file": "a.csv"}}


def test_a_finished_iteration_is_not_repeated_after_a_wait(sqlite, deploy):
    seen = []

    def handler(context):
        count = context.iterate("numbers", range(5), seen.extend)
        context.suspend("rest", 60)
        return count

    deploy(handler)
    assert (outcome_of(scheduled=True, raise_errors=True).result, seen) == (5, list(range(5)))


def test_a_renamed_iteration_stops_until_the_code_says_what_it_replaces(sqlite, deploy):
    seen = []
    deploy(lambda context: context.iterate("old", [1, 2, 0], lambda chunk: 1 / chunk[0], chunk=1))
    job = outcome_of()
    deploy(lambda context: context.iterate("new", [1, 2, 0], seen.extend))
    run_jobs(scheduled=True)
    assert "add replaces='old'" in fresh(job).error and not seen

    deploy(lambda context: context.iterate("new", [1, 2, 0], seen.extend, replaces="old"))
    queueops.requeue(job.id)
    run_jobs(raise_errors=True)
    assert (fresh(job).result, seen) == (3, [0])


def test_a_failure_that_the_handler_has_gone_on_from_stands(sqlite, deploy):
    tried = []

    def handler(context):
        try:
            context.iterate("numbers", [1], lambda chunk: 1 / len(tried.append(chunk) or tried[1:]))
        except ZeroDivisionError:
            context.suspend("amends", 60)
            return "made amends"

    deploy(handler)
    assert (outcome_of(scheduled=True, raise_errors=True).result, len(tried)) == ("made amends", 1)


def test_a_failure_that_is_raised_after_another_step_keeps_the_cursor(sqlite, deploy):
    add_accounts(30)
    fn = failing_once_on_each_chunk()

    def handler(context):
        try:
            return context.iterate("accounts", Account.objects.all(), fn, chunk=10, atomic=True)
        except OSError:
            context.once("tell", list)
            raise

    deploy(handler)
    assert outcome_of(scheduled=True).result == 30
    assert changes() == {1: 30}


def test_a_chunk_whose_lease_is_lost_is_rolled_back(database, deploy):
    add_accounts(20)

    def change_too_slowly(accounts):
        if changes()[1]:
            Job.objects.update(lease_expires_at=ago(1))
        change(accounts)

    deploy(lambda context: context.iterate("accounts", Account.objects.all(), change_too_slowly, 10, atomic=True))
    job = outcome_of(limit=1)
    assert (where(job), changes()) == ("ready interrupted", {1: 10, 0: 10})


def test_a_chunk_that_has_seen_its_abort_is_not_taken_for_done(sqlite, deploy):
    def handler(context):
        def give_up_halfway(numbers):
            while numbers == [1] and not context.aborted:
                pass

        context.iterate("numbers", [0, 1], give_up_halfway, chunk=1)

    deploy(handler)
    job = scripted.enqueue()
    Job.objects.update(timeout=0.2, has_own_timeout=True)
    run_jobs()
    assert (where(job), fresh(job).progress["done"]) == ("scheduled timeout", 1)


def test_a_cancel_stops_it_after_the_chunk(database, deploy):
    def handler(context):
        context.iterate("numbers", range(10), lambda chunk: 4 in chunk and queueops.cancel(context.job_id), chunk=3)

    deploy(handler)
    job = outcome_of()
    assert (job.state, job.progress["done"]) == ("cancelled", 6)


@pytest.mark.parametrize("resume", [lambda job_id: queueops.resume(job=job_id), queueops.run_now])
def test_a_paused_job_is_suspended_and_goes_on_from_its_cursor(database, deploy, resume):
    seen = []

    def handler(context):
        def note(numbers):
            seen.extend(numbers)
            if 4 in numbers:
                queueops.pause(job=context.job_id, actor="ana", reason="peak hours")

        return context.iterate("numbers", range(10), note, chunk=3)

    deploy(handler)
    job = outcome_of(scheduled=True)
    assert (job.state, job.awaits, len(seen)) == ("suspended", "numbers", 6)
    assert "Paused by ana" in cli("show", job.id).out

    resume(job.id)
    run_jobs(raise_errors=True)
    assert (fresh(job).result, seen) == (10, list(range(10)))
    assert "resumed" in kinds(job)


def test_a_pause_between_attempts_holds_and_can_be_taken_back(sqlite):
    held, taken_back = halfway(), halfway()
    for job in (held, taken_back):
        cli("pause", "--job", job.id, "--reason", "peak hours")
    assert cli("resume", "--job", taken_back.id, "--json").json["was_paused"]
    run_jobs(scheduled=True)
    assert (where(held), where(taken_back)) == ("suspended", "completed")
    assert not queueops.resume(job=taken_back.id)
    assert list(Audit.objects.filter(job_id=taken_back.id).values_list("action", flat=True))[:2] == ["pause", "resume"]


def test_a_resume_that_comes_just_before_the_suspension_is_not_lost(database):
    job = halfway()
    queueops.run_now(job.id)
    worker = Puppet()
    claim = worker.claim_one()
    queueops.pause(job=job.id)
    suspending = report(claim, "snoozed")
    queueops.resume(job=job.id)
    worker.cycle(reports=[suspending._replace(outcome=suspending.outcome._replace(step="numbers"))])

    run_jobs(limit=1)
    assert "step_failed" in kinds(job)[-2:]  # It has gone on, to the row that fails in each first attempt.


def test_a_pause_that_comes_as_one_iteration_ends_holds_the_next(sqlite, deploy):
    seen = []

    def handler(context):
        with suppress(ZeroDivisionError):
            context.iterate("first", [0], lambda chunk: queueops.pause(job=context.job_id) and 1 / chunk[0])
        context.iterate("second", [1], seen.extend)

    deploy(handler)
    job = outcome_of()
    assert (job.state, job.awaits, seen) == ("suspended", "second", [])
    assert queueops.resume(job=job.id)
    run_jobs()
    assert (where(job), seen) == ("completed", [1])


def test_only_a_job_that_iterates_can_be_paused_alone(sqlite):
    with pytest.raises(queueops.InvalidTransition, match=r"is not inside context\.iterate"):
        queueops.pause(job=echo.enqueue().id)
    with pytest.raises(queueops.InvalidJob, match="takes no until"):
        queueops.pause(job=halfway().id, until=60)
    assert "does not exist" in cli("pause", "--job", 10**9, code=3).err


async def _async_fn(items):
    pass


def _with_a_step_inside(context):
    def swallow_the_refusal(numbers):
        with suppress(queueops.StepError):
            context.once("mail", list)

    context.iterate("numbers", [1], swallow_the_refusal)


def _after_an_enqueue(context):
    echo.enqueue()
    context.iterate("numbers", [1], list)


@pytest.mark.parametrize(
    ("handler", "said"),
    [
        (lambda context: context.iterate("n", [1], None), "needs a function that takes a list"),
        (lambda context: context.iterate("n", [1], list, chunk=0), "chunk must be a whole number of at least 1"),
        (lambda context: context.iterate("n", [1], _async_fn), "returned a coroutine, whose code never ran"),
        (lambda context: context.iterate("n", [1], lambda items: (each for each in items)), "returned a generator"),
        (lambda context: context.once("o", lambda: context.iterate("n", [1], list)), "while step 'o' is under way"),
        (lambda context: context.iterate("n", Account.objects.using("other"), list, atomic=True), "cannot be atomic"),
        (lambda context: context.iterate("n", Account.objects.select_for_update(), list), "only if it has atomic"),
        (lambda context: context.iterate("a", [1], lambda _: context.iterate("b", [1], list)), "side by side"),
        (_with_a_step_inside, "cannot start while step 'numbers' iterates"),
        (_after_an_enqueue, "has enqueued echo outside any step, before it iterates"),
    ],
)
def test_a_call_that_could_not_keep_its_promise_is_refused(sqlite, deploy, handler, said):
    deploy(handler)
    job = outcome_of()
    assert job.state in ("dead", "quarantined") and said in job.error
    assert not (job.progress and job.progress["done"])


def test_it_cannot_start_inside_a_transaction(sqlite, deploy):
    deploy(transaction.atomic(lambda context: context.iterate("numbers", [1], list)))
    assert "cannot start inside a transaction" in outcome_of().error


@pytest.mark.parametrize(
    ("step", "said"),
    [
        (lambda context: context.iterate("n", [1], list), "would block the event loop"),
        (lambda context: context.aiterate("n", [1], _async_fn, atomic=True), "atomic=True needs a plain def"),
        (
            lambda context: asyncio.gather(*(context.aiterate(n, [1], _async_fn) for n in "ab")),
            "cannot iterate side by side",
        ),
    ],
)
def test_an_async_call_that_could_not_keep_its_promise_is_refused(sqlite, deploy, step, said):
    deploy(step)
    job = outcome_of(scripted_asynchronously)
    assert job.state == "dead" and said in job.error


class InsideATestsTransaction(TestCase):
    def test_an_atomic_chunk_enqueues_its_jobs_once(self):
        failures = [OSError("reset")]

        def enqueue_each(numbers):
            for number in numbers:
                echo.enqueue(number)
            if 3 in numbers and failures:
                raise failures.pop()

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("tests.workflows.scripts.script", lambda c: c.iterate("n", range(5), enqueue_each, 2, True))
            assert outcome_of(scheduled=True).result == 5
        assert sorted(job.args[0] for job in Job.objects.filter(task="echo")) == list(range(5))


def test_the_pace_is_that_of_the_last_minute_and_forgets_a_long_stop():
    second = 1_000_000
    cursor = Cursor("a sequence", 10**6, Position()).resumed(0)
    assert cursor.per_second is None
    for now in range(1, 301):
        cursor = cursor.advanced(10 if now <= 200 else 50, Position(), now * second)
    assert cursor.per_second == 50

    after_a_turn = cursor.resumed(330 * second - 1).advanced(50, Position(), 331 * second)
    after_a_day = cursor.resumed(86_400 * second).advanced(50, Position(), 86_401 * second)
    after_a_pause = cursor.paused().resumed(310 * second).advanced(50, Position(), 311 * second)
    assert after_a_turn.per_second < after_a_day.per_second == after_a_pause.per_second == 50
    assert cursor.resumed(86_400 * second).advanced_at == 300 * second
