"""The calls with which a handler waits, and what wakes it."""

import asyncio
import re
from datetime import timedelta

import pytest
from django.db import transaction
from django.test import TestCase

import queueops
from queueops.models import Batch, Job
from queueops.rules import workflows
from queueops.rules.failures.endings import Ending, Outcome
from queueops.store import db
from queueops.store.batches import new_batches
from queueops.store.operator import many_jobs
from queueops.store.records import Mark, Report, StepAction
from queueops.testing import run_jobs
from tests.crash.history import check_every_history
from tests.flow.tasks import by_customer, claim_all, ids_of, ordered, pass_time
from tests.store.puppet import Puppet, ago, at_once, expire, left_open, make_due, mark, recover
from tests.support.jobs import fresh, kinds, reaches, where
from tests.support.shop.tasks import echo
from tests.workflows.scripts import outcome_of, scripted, scripted_asynchronously
from tests.workflows.tasks import DAY, approve, batch_of, halve, halve_all, halve_one, mend, nap, nest, suspended

pytestmark = pytest.mark.slow_on_servers


def suspend(worker, claim, step):
    (settled,) = worker.cycle(reports=[Report(claim, Outcome(Ending.SNOOZED, step=step))]).settled
    return settled.state


def reach_deadline(job):
    job.steps.exclude(until=None).update(until=ago(1))
    make_due(job)


# gather and run


def test_the_outer_workflow_waits_for_all_of_an_inner_one_and_uses_one_attempt(database):
    outer = nest.enqueue(2, 10)
    run_jobs(limit=3)
    assert [where(job) for job in Job.objects.order_by("id")] == ["suspended"] * 3 + ["ready"]
    assert [job.id for job in run_jobs()] == [job.id for job in Job.objects.order_by("-id")]
    assert (fresh(outer).result, fresh(outer).attempts) == (5, 1)


def test_an_uncaught_failure_of_a_child_is_dead_at_once_and_a_requeue_waits_again(database):
    job = halve_one.enqueue(3)
    run_jobs()
    child = batch_of(job).jobs.get()
    assert (where(job), fresh(job).attempts) == ("dead error", 1)
    assert f"JobFailed: Job {child.id}" in fresh(job).error and "3 is odd" in fresh(job).error
    mend(child), queueops.requeue(job.id), queueops.requeue(child.id)
    assert [each.suspended for each in run_jobs(limit=1)] == [True]
    run_jobs()
    assert (fresh(job).result, Job.objects.count()) == (4, 2)


def test_a_caught_failure_is_raised_again_even_if_the_child_has_since_completed(database, deploy):
    def compensating(context):
        try:
            return context.run("book", halve.prepare(3))
        except queueops.JobFailed as failure:
            return [failure.job.args, context.receive("refunded")]

    deploy(compensating)
    job = outcome_of()
    mend(child := batch_of(job).jobs.get()), queueops.requeue(child.id, despite_amends=True), run_jobs()
    queueops.send(job.id, "refunded", True), run_jobs()
    assert (fresh(child).result, fresh(job).result) == (4, [[8], True])


def test_a_failure_for_which_amends_were_made_stands_even_if_it_was_raised_again(sqlite, deploy):
    def compensating(context):
        try:
            return context.run("book", halve.prepare(3))
        except queueops.JobFailed:
            context.once("refund", list)
            raise

    deploy(compensating)
    job = outcome_of()
    assert (job.state, job.attempts) == ("dead", 1)
    mend(batch_of(job).jobs.get()), batch_of(job).retry(despite_amends=True), run_jobs()
    queueops.requeue(job.id), run_jobs()
    assert where(job) == "dead error"


def test_a_gather_with_a_cancelled_member_goes_on_only_once_it_allows_failures(database, deploy):
    deploy(lambda context: context.gather("all", map(halve.prepare, [2, 4])))
    job = suspended(scripted)
    member = queueops.cancel(batch_of(job).jobs.last().id)
    run_jobs(), batch_of(job).retry()
    assert where(job) == "dead batch_failed" and f"Job {member.id}, {halve.name}, is cancelled" in fresh(job).error
    deploy(lambda context: context.gather("all", [], allow_failures=True).results())
    queueops.requeue(job.id), run_jobs()
    assert fresh(job).result == [1, None]


def test_a_job_wakes_if_its_batch_ended_while_it_was_suspending(database):
    job, worker = echo.enqueue(), Puppet()
    claim = worker.claim_one()
    new_batches.create_for_step(Mark(claim, StepAction.REACH, "all", kind="gather"), [echo.prepare()], False)
    worker.work()
    assert claim_all(worker) == []
    suspend(worker, claim, "all")
    assert ids_of(claim_all(worker)) == [job.id]


def test_a_worker_that_lost_its_lease_makes_no_children(database):
    echo.enqueue()
    expire(claim := Puppet().claim_one())
    recover()
    with pytest.raises(new_batches.LeaseLost):
        new_batches.create_for_step(Mark(claim, StepAction.REACH, "all", kind="gather"), [echo.prepare()], False)
    assert (Job.objects.count(), Batch.objects.count()) == (1, 0)


@queueops.task(takes_context=True, ordered_by=by_customer)
def in_line(context, customer, depth):
    context.run("inner", through.prepare(customer) if depth else ordered.prepare(customer))


@queueops.task(takes_context=True)
def through(context, customer):
    context.run("inner", in_line.prepare(customer, 0))


def test_a_gather_into_the_line_of_a_job_that_waits_for_it_is_refused(sqlite):
    in_line.enqueue("ann", 1)
    with pytest.raises(queueops.InvalidJob, match="same line"):
        run_jobs(raise_errors=True)


# receive and send


def test_a_value_wakes_its_job_and_only_the_same_one_may_be_sent_again(database):
    job = suspended(approve)
    assert queueops.send(job.id, "another", 1).suspended
    assert queueops.send(job.id, "approval", {"by": "ann", "sum": 1}, actor="webhook").state == "ready"
    run_jobs()
    assert fresh(job).result == {"by": "ann", "sum": 1}
    queueops.send(job.id, "approval", {"sum": 1, "by": "ann"})
    with pytest.raises(queueops.IdempotencyConflict, match="another value"):
        queueops.send(job.id, "approval", {"by": "ann", "sum": True})
    with pytest.raises(queueops.InvalidTransition, match=r"too late: job .* is completed"):
        queueops.send(job.id, "more", 1)
    assert [event.actor for event in job.events.filter(kind="value_sent", step="approval")] == ["webhook"]


def test_a_value_may_come_early_or_just_as_the_job_is_suspending(database):
    early = approve.enqueue()
    queueops.send(early.id, "approval", None)
    assert [(job.state, job.result) for job in run_jobs()] == [("completed", None)]
    assert "suspended" not in kinds(early)

    job, worker = approve.enqueue(), Puppet()
    claim = worker.claim_one()
    assert mark(claim, "reach", "approval", kind="receive").permit == "wait"
    queueops.send(job.id, "approval", "yes")
    suspend(worker, claim, "approval")
    assert [each.result for each in run_jobs()] == ["yes"]


def test_a_send_is_undone_with_the_callers_transaction(database):
    job = suspended(approve)
    with transaction.atomic():
        queueops.send(job.id, "approval", "no")
        transaction.set_rollback(True)
    assert fresh(job).suspended
    queueops.send(job.id, "approval", "yes")
    assert [each.result for each in run_jobs()] == ["yes"]


def test_a_timeout_is_dead_at_once_refuses_the_value_and_starts_afresh_after_a_requeue(database):
    job = suspended(approve, 3600)
    assert timedelta(minutes=59) < job.wakes_at - db.now() <= timedelta(hours=1)
    reach_deadline(job)
    with pytest.raises(queueops.InvalidTransition, match="timed out"):
        queueops.send(job.id, "approval", "late")
    (job,) = run_jobs()
    assert (where(job), job.attempts) == ("dead error", 1) and "TimeoutError" in job.error
    queueops.requeue(job.id), run_jobs()
    queueops.send(job.id, "approval", "yes")
    assert [each.result for each in run_jobs()] == ["yes"]


@pytest.mark.databases("postgresql", "mariadb")
def test_a_value_that_was_in_time_wins_though_it_commits_after_the_deadline(database):
    job = suspended(approve, 3600)
    Job.objects.update(run_after=ago(1))  # Claims now see it as due. The step's own deadline lets the value in.
    with left_open(lambda: queueops.send(job.id, "approval", "yes")):
        assert Puppet().claim() == []
    assert [each.result for each in run_jobs()] == ["yes"]


def test_exactly_one_of_the_values_and_the_timeout_wins(database):
    for _ in range(5):
        job = suspended(approve, 3600)
        sends = [lambda value=value, job=job: queueops.send(job.id, "approval", value) and value for value in "ab"]
        *sent, _ = at_once(*sends, lambda job=job: queueops.run_now(job.id))
        (job,) = run_jobs()
        won = [value for value in sent if isinstance(value, str)]
        assert (job.state, won) in [("completed", [job.result]), ("dead", [])], sent


@pytest.mark.parametrize(
    ("name", "value", "error", "said"),
    [
        ("nap", 1, queueops.InvalidTransition, r"suspend\(\), not of receive"),
        ("", 1, queueops.InvalidJob, "name of the value"),
        ("approval", {1, 2}, queueops.InvalidJob, "set"),
    ],
)
def test_a_bad_send_is_refused_with_its_cause(sqlite, name, value, error, said):
    job = suspended(nap, 60)
    with pytest.raises(error, match=said):
        queueops.send(job.id, name, value)
    assert (where(job), job.steps.count()) == ("suspended", 1)


# suspend, and what operators can do


@queueops.task(takes_context=True, max_running=1, expires=60)
def one_at_a_time(context):
    context.suspend("nap", DAY)


def test_a_sleeping_job_holds_no_place_and_does_not_expire(database):
    jobs = [one_at_a_time.enqueue() for _ in range(2)]
    run_jobs()
    pass_time(3600), run_jobs()
    assert [(where(job), fresh(job).attempts) for job in jobs] == [("suspended", 0)] * 2
    pass_time(86400), run_jobs()
    assert [where(job) for job in jobs] == ["completed"] * 2


def test_run_now_ends_a_sleep_or_a_receive_and_bulk_actions_pass_them_over(database):
    sleeping, receiving, gathering = suspended(nap, 3600), suspended(approve), suspended(halve_all, [2])
    jobs = [sleeping, receiving, gathering]
    for action in ("run_now", "cancel"):
        assert many_jobs.bulk(action, [job.id for job in jobs], actor="ann").changed == []
    with pytest.raises(queueops.InvalidTransition, match="waits for batch"):
        queueops.run_now(gathering.id)
    queueops.run_now(sleeping.id), queueops.run_now(receiving.id), run_jobs()
    assert [where(job) for job in jobs] == ["completed", "dead error", "completed"]


class Workflows(TestCase):
    def test_run_jobs_drives_a_workflow_and_skips_time_only_when_asked(self):
        jobs = [nest.enqueue(1), nap.enqueue(86400), approve.enqueue(86400), approve.enqueue()]
        run_jobs(raise_errors=True)
        assert [where(job) for job in jobs] == ["completed", *["suspended"] * 3]
        run_jobs(scheduled=True)
        assert [where(job) for job in jobs] == ["completed", "completed", "dead error", "suspended"]


# Going on from the top


def test_a_checkpoint_is_repeated_only_until_it_has_a_result(database, deploy):
    answers = [ConnectionError("away"), ("a", "b"), "never"]

    def look_up():
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    deploy(lambda context: [context.checkpoint("items", look_up), context.suspend("nap", 60)])
    job = outcome_of(scheduled=True)
    assert (job.result, job.attempts, answers) == ([["a", "b"], None], 1, ["never"])


def test_names_decide_and_not_positions(sqlite, deploy):
    deploy(lambda context: [context.checkpoint("a", lambda: 1), context.receive("b")])
    job = outcome_of()
    deploy(lambda context: [context.checkpoint("c", lambda: 3), context.receive("b"), context.checkpoint("a", list)])
    queueops.send(job.id, "b", 2), run_jobs()
    assert fresh(job).result == [3, 2, 1]


@pytest.mark.parametrize("call", [lambda context: context.receive("a"), lambda context: context.once("a", list)])
def test_a_name_that_changes_its_kind_is_a_clear_error(sqlite, deploy, call):
    deploy(lambda context: context.suspend("a", 60))
    outcome_of()
    deploy(call)
    with pytest.raises(queueops.StepError, match=r"was a call of suspend\(\) in an earlier attempt"):
        run_jobs(scheduled=True, raise_errors=True)


def swallowing(context):
    try:
        context.receive("approval")
    except:  # noqa: E722
        return "approved"


def shipping_anyway(context):
    try:
        context.receive("approval")
    finally:
        context.once("ship", pytest.fail)


def in_a_transaction(context):
    with transaction.atomic():
        context.suspend("nap", 1)


@pytest.mark.parametrize(
    ("handler", "said"),
    [
        (swallowing, "went on after step 'approval' had suspended"),
        (shipping_anyway, "Step 'ship' cannot go on"),
        (in_a_transaction, "transaction"),
        (transaction.atomic(lambda context: context.checkpoint("row", list)), "transaction"),
        (lambda context: context.once("ship", lambda: context.receive("a")), r"while step 'ship' of once\(\)"),
        (lambda context: [context.suspend("nap", 0), context.suspend("nap", 0)], "used twice"),
        (lambda context: context.checkpoint("a", lambda: {1}), "What step 'a' returned cannot be stored"),
        (lambda context: context.suspend("nap", "tomorrow"), "until"),
        (lambda context: context.run("child", halve), "pass what task.prepare"),
    ],
)
def test_a_misused_wait_never_completes_and_says_why(sqlite, deploy, handler, said):
    deploy(handler)
    job = outcome_of(scheduled=True)
    assert job.state in ("dead", "quarantined") and re.search(said, job.error), job.error


@queueops.task(takes_context=True, atomic=True)
def atomically(context):
    context.receive("approval")


def test_an_atomic_task_and_a_plain_call_cannot_wait(sqlite):
    with pytest.raises(queueops.StepError, match="atomic=True"):
        outcome_of(atomically, raise_errors=True)
    with pytest.raises(queueops.StepError, match="no job to suspend"):
        approve.call()


def test_too_many_steps_or_too_deep_is_dead_at_once_with_the_limit(database, deploy, monkeypatch):
    monkeypatch.setattr(workflows, "MAX_STEPS", 3)
    monkeypatch.setattr(workflows, "MAX_DEPTH", 2)
    deploy(lambda context: [context.suspend(f"nap {number}", 1) for number in range(4)])
    job = outcome_of(scheduled=True)
    assert (job.state, job.attempts, job.steps.count()) == ("dead", 1, 3)
    assert "Step 'nap 3' is one too many" in job.error

    shallow, deep = nest.enqueue(1), nest.enqueue(2)
    run_jobs()
    assert (where(shallow), where(deep)) == ("completed", "dead error")
    assert "inside 2 batches, which is the limit" in fresh(deep).error


# Async handlers


def test_the_async_twins_do_the_same(sqlite, deploy):
    async def everything(context):
        numbers = await context.acheckpoint("numbers", lambda: asyncio.sleep(0, [4, 8]))

        async def requests():
            for number in numbers:
                yield halve.prepare(number)

        batch = await context.agather("all", requests())
        await context.asuspend("nap", DAY)
        return [await batch.aresults(), await context.arun("one", halve.prepare(2)), await context.areceive("ok")]

    deploy(everything)
    job = outcome_of(scripted_asynchronously, scheduled=True, raise_errors=True)
    queueops.send(job.id, "ok", True), run_jobs()
    assert fresh(job).result == [[2, 4], 1, True]


@queueops.task(takes_context=True)
async def with_gather(context):
    return await asyncio.gather(context.arun("a", halve.prepare(2)), context.arun("b", halve.prepare(4)))


@queueops.task(takes_context=True)
async def with_a_task_group(context):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(context.arun(name, halve.prepare(n))) for name, n in (("a", 2), ("b", 4))]
    return [task.result() for task in tasks]


@pytest.mark.parametrize("task", [with_gather, with_a_task_group])
def test_waits_side_by_side_all_end_and_each_child_is_made_once(sqlite, task):
    job = outcome_of(task, raise_errors=True)
    assert (job.result, Job.objects.count()) == ([1, 2], 3)


@pytest.mark.parametrize("order", [list, reversed])
def test_a_suspension_lets_a_side_effect_beside_it_finish(sqlite, deploy, order):
    async def handler(context):
        calls = [context.arun("a", halve.prepare(2)), context.aonce("mail", lambda: asyncio.sleep(0.1, "sent"))]
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(call) for call in order(calls)]
        return sorted(str(task.result()) for task in tasks)

    deploy(handler)
    assert outcome_of(scripted_asynchronously).result == ["1", "sent"]


def test_a_race_between_waits_is_refused_even_if_nobody_looks_at_the_loser(sqlite, deploy):
    async def handler(context):
        tasks = [asyncio.create_task(context.areceive(name)) for name in ("approved", "denied")]
        await asyncio.wait(tasks)
        return tasks[1].exception() and tasks[0].result()

    deploy(handler)
    job = outcome_of(scripted_asynchronously)
    assert job.state == "dead" and "'approved' and 'denied' cannot wait side by side" in job.error


@queueops.task(takes_context=True)
async def count_asynchronously(context):
    return [context.batch.total, await context.batch.aresults()]


def test_a_real_worker_agrees(database, workers):
    jobs = [task.enqueue() for task in (with_gather, with_a_task_group) * 5]
    then = queueops.batch([halve.prepare(2)], then=count_asynchronously.prepare()).then
    workers.start(tasks=[__name__])
    assert [reaches(job, "completed").result for job in jobs] == [[1, 2]] * 10
    assert (reaches(then, "completed").result, Job.objects.count()) == ([1, [1]], 32)
    check_every_history()
