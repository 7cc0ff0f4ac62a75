import html
import re
from datetime import timedelta

import pytest
from django.db import DatabaseError

import queueops
from queueops import problems
from queueops.models import Cause, Job, Rollup
from queueops.queries.snapshot import Snapshot
from queueops.store.jobs import hook_jobs
from queueops.testing import assert_enqueued_once, assert_not_enqueued, run_jobs
from tests.cli.command import cli
from tests.dashboard.situations import client_with, listed, text
from tests.failing import handlers
from tests.failing.handlers import choosy, mark_failed
from tests.store.puppet import Puppet, expire, recover, report
from tests.support.jobs import fresh, kinds, reaches, where

# Where each error leaves a job of two attempts, how many it uses, and whether its hook runs.
ENDS = {
    "listed": ("dead error", 2, True),
    "other": ("dead error", 1, True),
    "give up": ("dead error", 1, True),
    "expected": ("cancelled discarded", 1, False),
    "discard": ("cancelled discarded", 1, False),
    "retry": ("scheduled error", 1, False),
    "permanent": ("quarantined permanent", 1, True),
    "uncertain": ("quarantined uncertain", 1, False),
}


def enqueue_every_error():
    tasks = (choosy, handlers.achoosy)
    return {each.using(meta={"error": error}).enqueue(error): error for error in ENDS for each in tasks}


def check_every_error(jobs):
    for job, error in jobs.items():
        hooks = [hook.result for hook in Job.objects.filter(hook_of=job.id)]
        assert (where(job), fresh(job).attempts, bool(hooks)) == ENDS[error], error
        assert hooks in ([], [[job.id, {"error": error}]])
        assert "handlers.py" in fresh(job).error
        if error == "retry":
            assert fresh(job).run_after - fresh(job).changed_at == timedelta(hours=2)


def test_each_error_leads_where_the_task_says(database, settings):
    settings.QUEUEOPS = {"BACKOFF_BASE": 0}
    jobs = enqueue_every_error()
    run_jobs()
    check_every_error(jobs)


@pytest.mark.slow
def test_real_workers_agree_and_a_killed_handler_has_timed_out(database, workers):
    jobs, deaf, crashing = enqueue_every_error(), handlers.deaf.enqueue(), handlers.exit_once.enqueue()
    workers.start(tasks=[handlers.__name__])
    reaches(deaf, "dead", reason="timeout", attempts=1)
    reaches(Job.objects.get(hook_of=deaf.id), "completed")
    reaches(crashing, "completed", attempts=2)
    check_every_error(jobs)


@pytest.mark.slow
def test_the_hook_runs_after_a_kill_on_the_last_attempt(database, workers, board):
    job = handlers.last_attempt.using(meta={"tenant": "acme"}).enqueue()
    first = workers.start(tasks=[handlers.__name__])
    board.wait_for("started")
    first.kill()
    workers.burst()  # It has the code of neither task, and its queues include the hook's.
    assert where(job) == "dead crashed"
    queueops.run_now((hook := assert_enqueued_once(mark_failed, job_id=job.id)).id)
    assert where(hook) == "ready unknown_task"
    assert run_jobs()[0].result == [job.id, {"tenant": "acme"}]


def test_recovery_enqueues_the_hooks_from_the_rows_alone(database):
    jobs = [handlers.last_attempt.using(meta={"n": n}).enqueue() for n in range(3)]
    Job.objects.update(task="since.removed")
    for claim in Puppet().claim():
        expire(claim)
    recover()
    hooks = list(Job.objects.filter(task="mark_failed").order_by("id"))
    assert [(hook.kwargs, hook.meta) for hook in hooks] == [({"job_id": job.id}, job.meta) for job in jobs]
    terms = {(hook.state, hook.queue, hook.priority, hook.max_attempts, hook.timeout) for hook in hooks}
    assert terms == {("ready", "hooks", 5, 3, 77)}


def test_a_job_is_never_dead_without_its_hook(database, monkeypatch):
    job, worker = handlers.last_attempt.enqueue(), Puppet()
    failure = report(worker.claim_one(), "error")

    def refuse(*_):
        raise DatabaseError("no room")

    with monkeypatch.context() as patch, pytest.raises(DatabaseError, match="no room"):
        patch.setattr(hook_jobs, "insert", refuse)
        worker.cycle(reports=[failure])
    assert where(job) == "running"
    for _ in range(2):  # as after a commit whose answer was lost
        worker.cycle(reports=[failure])
    assert (where(job), Job.objects.filter(hook_of=job.id).count()) == ("dead error", 1)


def test_a_task_that_has_gone_still_gets_its_hook_and_an_enqueuer_needs_no_code(db):
    gone = choosy.enqueue("other")
    Job.objects.update(task="since.removed")
    by_name = queueops.Task(None, {"name": "choosy"}).enqueue("other")
    run_jobs()
    assert (where(gone), where(by_name)) == ("dead unknown_task", "dead error")
    assert [assert_enqueued_once(mark_failed, job_id=job.id).state for job in (gone, by_name)] == ["completed"] * 2


def test_each_death_has_one_hook_and_a_cancel_has_none(db):
    job = choosy.enqueue("other")
    run_jobs()
    queueops.requeue(job.id)
    run_jobs()
    queueops.cancel(job.id)
    assert Job.objects.filter(hook_of=job.id).count() == 2


def test_a_hook_that_fails_has_no_hook(db):
    handlers.with_a_failing_hook.enqueue()
    assert [job.state for job in run_jobs()] == ["dead", "dead"]
    assert_not_enqueued(mark_failed)


def test_a_hook_keeps_what_using_and_the_routes_say(db, settings):
    settings.QUEUEOPS = {"ROUTES": {"mark_*": "routed"}}
    for hook in (mark_failed, mark_failed.using(queue_name="chosen", priority=-3, run_after=600)):
        queueops.Task(None, {"name": "nobody.has.this", "on_failure": hook}).enqueue()
    run_jobs(queues=["default"])
    hooks = Job.objects.filter(task="mark_failed").order_by("id").values_list("queue", "priority", "state")
    assert list(hooks) == [("routed", 5, "ready"), ("chosen", -3, "scheduled")]


def test_a_hook_waits_at_its_own_limit(database):
    hook = queueops.Task(lambda job_id: None, {"name": "one_at_a_time", "max_running": 1})
    failing = queueops.Task(None, {"name": "nobody.has.this", "max_attempts": 1, "on_failure": hook})
    queueops.enqueue_many(failing.prepare() for _ in range(3))
    worker = Puppet()
    worker.cycle(reports=[report(claim, "error") for claim in worker.claim()])
    assert [job.state for job in Job.objects.filter(task=hook.name).order_by("id")] == ["ready", "blocked", "blocked"]


def test_a_steps_own_retry_on_still_retries_and_any_other_error_in_it_quarantines(db):
    jobs = [handlers.choosy_in_a_step.enqueue(error) for error in ("other", "expected", "discard", "give up", "retry")]
    run_jobs()
    assert list(map(where, jobs)) == ["scheduled error"] + ["quarantined uncertain"] * 4
    assert_not_enqueued(mark_failed)


def test_retry_uses_an_attempt(db):
    job = choosy.enqueue("retry")
    run_jobs(scheduled=True)
    assert (where(job), fresh(job).attempts) == ("dead error", 2)


def test_a_discard_is_no_failure(db, caplog):
    queueops.enqueue_many(choosy.prepare("expected") for _ in range(25))
    assert {job.cause for job in run_jobs(raise_errors=True)} == {None}
    totals = Rollup.objects.get(span=Rollup.EVER, task="choosy")
    assert (totals.cancelled, totals.retried + totals.dead + totals.quarantined) == (25, 0)
    assert (Cause.objects.count(), caplog.records) == (0, [])
    assert [problem for problem in problems.find(Snapshot()) if "Worker" not in type(problem).__name__] == []


def test_the_page_and_show_say_why_and_name_the_other_job(db):
    says = {
        "other": "attempt 1 of 2 raised an error just now, which its task does not retry.",
        "give up": "Dead: attempt 1 of 2 raised GiveUp",
        "expected": "raised an error, which its task expects.",
        "discard": "attempt 1 of 2 raised Discard.",
        "retry": "the last attempt asked for it.",
    }
    jobs, viewer = {error: choosy.enqueue(error) for error in says}, client_with("view_job")
    run_jobs()
    for error, job in jobs.items():
        for shown in (text(viewer.get(f"/queue/jobs/{job.id}/")), cli("show", job.id).out):
            assert all(part in " ".join(shown.split()) for part in says[error].split("just now")), shown
    assert "Discard: sold out" in text(viewer.get(f"/queue/jobs/{jobs['discard'].id}/"))
    link = re.search(r'href="([^"]*)">Discarded jobs', viewer.get("/queue/task/?name=choosy").text)[1]
    queueops.cancel(choosy.enqueue("other").id)
    discarded = viewer.get(html.unescape(link))
    assert (sorted(listed(discarded)), discarded.text.count(">discarded</span>")) == (
        [jobs["expected"].id, jobs["discard"].id],
        2,
    )

    dead = jobs["other"]
    hook = Job.objects.get(hook_of=dead.id)
    assert (kinds(dead)[-2:], kinds(hook)[:2]) == (["dead", "hook_enqueued"], ["enqueued", "hook_of"])
    for job, other in [(dead, hook), (hook, dead)]:
        assert f'href="/queue/jobs/{other.id}/"' in viewer.get(f"/queue/jobs/{job.id}/").text
        assert f"Job {other.id}" in cli("show", job.id).out
