"""A job's progress across a wait, a yield or a pause, after each of which its handler starts again from the top."""

import inspect

import pytest

import queueops
from queueops.context import chunks, turn
from queueops.models import Job
from queueops.testing import inline, run_jobs
from tests.store.puppet import Puppet, make_due, save_output
from tests.support.jobs import fresh
from tests.support.shop.tasks import echo
from tests.workflows import scripts

pytestmark = pytest.mark.usefixtures("db")


@pytest.fixture
def reported(monkeypatch):
    """Each ``done`` that has left a handler."""
    numbers = []
    report = inline.InlineAttempt.progress

    def noting(self, claim, progress):
        numbers.append(progress["done"])
        report(self, claim, progress)

    monkeypatch.setattr(inline.InlineAttempt, "progress", noting)
    return numbers


@pytest.fixture
def enqueue(monkeypatch):
    def enqueue(handler):
        monkeypatch.setattr(scripts, "script", handler)
        is_async = inspect.iscoroutinefunction(handler)
        return (scripts.scripted_asynchronously if is_async else scripts.scripted).enqueue()

    return enqueue


def test_it_stays_when_a_job_goes_on_after_a_wait(database, enqueue):
    def handler(context):
        context.progress(1, 2, "asked")
        context.receive("answer")

    job = enqueue(handler)
    run_jobs()
    queueops.send(job.id, "answer")
    Puppet().claim_one()
    assert (fresh(job).state, fresh(job).progress) == ("running", {"done": 1, "total": 2, "note": "asked"})


def test_it_starts_afresh_when_a_job_without_waits_is_retried():
    job, worker = echo.enqueue(), Puppet()
    claim = worker.claim_one()
    save_output(claim, "", {"done": 1, "total": 2, "note": ""})
    worker.settle(claim, "error")
    make_due(job)
    worker.claim_one()
    assert fresh(job).progress is None


def in_stages(context):
    for stage in range(4):
        context.progress(stage, 4)
        context.run(f"stage {stage}", echo.prepare())
    context.progress(4, 4)


async def in_async_stages(context):
    for stage in range(4):
        context.progress(stage, 4)
        await context.arun(f"stage {stage}", echo.prepare())
    context.progress(4, 4)


@pytest.mark.parametrize("handler", [in_stages, in_async_stages])
def test_it_does_not_go_back_while_a_workflow_runs_its_earlier_code_again(enqueue, reported, handler):
    enqueue(handler)
    run_jobs(raise_errors=True)
    assert (reported, set(reported)) == (sorted(reported), {0, 1, 2, 3, 4})


def test_a_workflow_that_reports_only_at_its_top_still_moves(enqueue, reported):
    finished = []

    def handler(context):
        context.progress(len(finished), 3)
        for stage in range(3):
            context.run(f"stage {stage}", echo.prepare())
            context.once(f"count {stage}", lambda: finished.append(None))

    enqueue(handler)
    run_jobs(raise_errors=True)
    assert reported == [0, 0, 1, 2]


def test_it_does_not_go_back_to_what_was_reported_before_an_iteration(enqueue, reported):
    def handler(context):
        def work(items):
            if items == [2]:
                queueops.pause(job=context.job_id)

        context.progress(0, None, "rows")
        context.iterate("rows", range(6), work, chunk=1)
        context.suspend("nap", 60)

    job = enqueue(handler)
    run_jobs()
    queueops.resume(job=job.id)
    run_jobs(scheduled=True)
    assert (fresh(job).state, fresh(job).progress) == ("completed", {"done": 6, "total": 6, "note": "rows"})
    assert reported == sorted(reported)


def test_it_stays_and_does_not_go_back_when_a_job_yields(database, enqueue, reported, monkeypatch):
    at_the_top = []

    def handler(context):
        at_the_top.append(Job.objects.get(id=context.job_id).progress)
        context.progress(0, None)
        context.iterate("rows", range(4), len, chunk=2)

    monkeypatch.setattr(turn, "_LOOK_EVERY", 0)
    monkeypatch.setattr(chunks.Chunks, "_look_for_a_reason_to_yield", lambda self: setattr(self, "yields_because", "."))
    enqueue(handler)
    run_jobs(raise_errors=True, scheduled=True)
    assert [progress and progress["done"] for progress in at_the_top] == [None, 2, 4]
    assert reported == sorted(reported)


def test_the_last_report_is_kept_although_a_deploy_has_removed_a_wait(enqueue):
    waits = ["answer"]

    def handler(context):
        for name in waits:
            context.receive(name)
        context.progress(2, 2)

    job = enqueue(handler)
    run_jobs()
    queueops.send(job.id, waits.pop())
    run_jobs()
    assert fresh(job).progress["done"] == 2
