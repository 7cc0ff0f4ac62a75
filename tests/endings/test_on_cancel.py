"""`@task(on_cancel=...)`."""

import pytest
from django.core.exceptions import ImproperlyConfigured

import queueops
from queueops.backend import Backend
from queueops.models import Job
from queueops.rules.failures.endings import withdrawn
from queueops.store.flow import expiry
from queueops.store.jobs import hook_jobs
from queueops.store.operator import bulk_actions
from queueops.store.records import Report
from queueops.store.upkeep import prune
from queueops.testing import run_jobs
from tests.dashboard.situations import client_with
from tests.endings import handlers
from tests.endings.handlers import release, report, take, with_both_hooks
from tests.failing import library
from tests.store.puppet import Puppet, ago, at_once, expire, recover
from tests.support.jobs import reaches, where


def hooks_of(job):
    return list(Job.objects.filter(hook_of=job.id).order_by("id").values_list("task", flat=True))


def after(ending, task=take):
    """A job whose first attempt has ended so."""
    job = task.enqueue()
    Puppet().work(ending)
    return job


def while_running():
    job, worker = take.enqueue(), Puppet()
    claim = worker.claim_one()
    queueops.cancel(job.id)
    assert hooks_of(job) == []
    worker.settle(claim, "cancelled")
    return job


def while_its_worker_dies():
    job = take.enqueue()
    claim = Puppet().claim_one()
    queueops.cancel(job.id)
    expire(claim)
    recover()
    return job


def between_retries():
    return queueops.cancel(after("error").id)


def while_suspended():
    job = take.enqueue()
    run_jobs()
    return queueops.cancel(job.id)


def with_its_batch():
    batch = queueops.batch([take.prepare()])
    run_jobs()
    batch.cancel()
    return batch.jobs.get()


def with_its_workflow():
    workflow = handlers.take_with_a_child.enqueue()
    run_jobs()
    queueops.cancel(workflow.id)
    assert hooks_of(workflow) == [release.name]
    return Job.objects.get(task=take.name)


def in_bulk():
    job = after("error")
    bulk = bulk_actions.begin(bulk_actions.Plan("cancel", "ana", "", ago(-1), 1), [job.id])
    while bulk_actions.advance(bulk.pk):
        pass
    return job


def by_an_expected_error():
    return after("discarded")


def as_a_dead_letter():
    return queueops.cancel(after("hopeless").id)


def from_quarantine():
    return queueops.cancel(after("uncertain", with_both_hooks).id)


WAYS = [while_running, while_its_worker_dies, between_retries, while_suspended, with_its_batch, with_its_workflow]
WAYS += [in_bulk, by_an_expected_error, as_a_dead_letter, from_quarantine]


@pytest.mark.parametrize("cancel", WAYS)
def test_each_way_to_cancel_a_job_that_has_started_enqueues_the_hook_once(database, board, cancel):
    job = cancel()
    run_jobs(raise_errors=True)
    assert (where(job).split()[0], board.notes("released").count(job.id)) == ("cancelled", 1)


def test_cancels_at_once_enqueue_one_hook(database):
    job = after("error")
    at_once(*[lambda: queueops.cancel(job.id)] * 3)
    assert hooks_of(job) == [release.name]


def test_a_job_is_never_cancelled_without_its_hook(database, monkeypatch):
    job = after("error")
    monkeypatch.setattr(hook_jobs, "insert", lambda *args: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        queueops.cancel(job.id)
    assert where(job) == "scheduled error"


def test_a_job_that_never_started_gets_no_hook(db):
    waiting = queueops.cancel(take.enqueue().id)
    prefetched, worker = take.enqueue(), Puppet()
    claim = worker.claim_one()
    queueops.cancel(prefetched.id)
    worker.cycle(reports=[Report(claim, withdrawn("It was cancelled."))])
    assert (where(prefetched), hooks_of(waiting), hooks_of(prefetched)) == ("cancelled", [], [])


def test_a_job_that_completes_despite_a_cancel_gets_no_hook(db):
    job, worker = take.enqueue(), Puppet()
    claim = worker.claim_one()
    queueops.cancel(job.id)
    assert (worker.settle(claim), hooks_of(job)) == ("completed", [])


@pytest.mark.parametrize("ending", ["error", "permanent"])
def test_a_job_that_has_had_its_failure_hook_gets_no_second_hook_for_its_discard(db, ending):
    job = queueops.cancel(after(ending, with_both_hooks).id)
    assert hooks_of(job) == [report.name]


def test_expiry_is_a_failure_and_no_cancel(db):
    started = after("snoozed", with_both_hooks)
    waiting = with_both_hooks.enqueue()
    for job in (started, waiting):
        expiry.expire_now(job.id)
        assert hooks_of(job) == [report.name]


def test_a_job_is_neither_deleted_nor_pruned_before_its_hook_has_run(database, board):
    job = after("error")
    with pytest.raises(queueops.InvalidTransition, match=r"on_cancel.*Cancel it, and delete it once"):
        job.delete()
    queueops.cancel(job.id)
    with pytest.raises(queueops.InvalidTransition, match=r"on_cancel.*Delete it once"):
        job.delete()
    assert sum(prune.prune(0)) == 0
    run_jobs()
    job.delete()
    take.enqueue().delete()
    assert not Job.objects.exists()


def test_a_job_is_not_deleted_while_its_hook_is_a_dead_letter(db):
    job = between_retries()
    Puppet("bob").work("hopeless")
    with pytest.raises(queueops.InvalidTransition, match=r"on_cancel.*has run or has been discarded"):
        job.delete()
    queueops.cancel(Job.objects.get(hook_of=job.id).id)
    job.delete()
    assert not Job.objects.exists()


@pytest.mark.slow_on_servers
def test_a_real_worker_stops_the_handler_and_then_runs_the_hook_of_a_job_enqueued_by_name(database, workers, board):
    job = queueops.Task(None, {"name": take.name}).enqueue("hold")
    workers.start(tasks=[handlers.__name__])
    board.wait_for("holding")
    queueops.cancel(job.id)
    reaches(job, "cancelled")
    assert board.wait_for("released") == [job.id]


def test_a_backend_of_django_tasks_takes_the_hook_by_its_path(db, settings):
    options = {"on_cancel": "tests.failing.library.report", "max_attempts": 2}
    settings.TASKS = {"default": {"BACKEND": "queueops.backend.Backend", "OPTIONS": options}}
    result = library.divide.enqueue(0)
    run_jobs()
    queueops.cancel(int(result.id))
    assert [hook.result for hook in run_jobs()] == [int(result.id)]
    with pytest.raises(ImproperlyConfigured, match=r"on_cancel names 'no\.such'"):
        Backend("other", {"OPTIONS": {"on_cancel": "no.such"}}).options_for("any")


def test_a_hook_that_cannot_work_is_refused_at_the_declaration():
    with pytest.raises(queueops.InvalidJob, match="on_cancel takes a task, not"):
        queueops.Task(None, {"name": "any", "on_cancel": print})
    with pytest.raises(queueops.InvalidJob, match=r"on_cancel is called as .*\(job_id=\.\.\.\)"):
        queueops.Task(None, {"name": "any", "on_cancel": take})


def test_the_dashboard_explains_the_hook(db):
    job, viewer = between_retries(), client_with("view_job")
    assert (
        f"{release.name} is enqueued when a job that has started" in viewer.get(f"/queue/task/?name={take.name}").text
    )
    page = viewer.get(f"/queue/jobs/{job.id}/").text
    assert f"<dt>On cancel</dt><dd>{release.name}" in page
    assert f"runs {release.name}." in page
