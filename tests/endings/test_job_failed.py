"""`JobFailed.exception_type` and `.message`."""

import pickle

import pytest

import queueops
from queueops.models import Event, Job
from queueops.rules.secrets.masks import MASKED
from queueops.store.upkeep import prune
from queueops.testing import run_jobs
from tests.endings import handlers
from tests.support.jobs import reaches

ABORTED = "queueops.exceptions.Aborted"
DECLINED = "tests.endings.handlers.Declined"


def failure_of(job):
    with pytest.raises(queueops.JobFailed) as caught:
        job.get_result(0)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), copy.job) == (str(caught.value), job)
    return copy.exception_type, copy.message


def test_a_failure_tells_what_the_job_raised_and_no_more(database):
    wanted = {
        handlers.end.enqueue("error", password="hunter2-hunter2"): (DECLINED, f"No funds: {MASKED}\nTry another card."),
        handlers.end.enqueue("in a step"): ("builtins.ZeroDivisionError", "division by zero"),
        handlers.end.enqueue("retry"): ("builtins.KeyError", "'sku'"),
        handlers.end.enqueue("discard"): ("queueops.exceptions.Discard", "Not needed."),
        handlers.fail_atomically.enqueue(): ("queueops.exceptions.GiveUp", "Save the file as UTF-8."),
    }
    run_jobs()
    assert {job: failure_of(job) for job in wanted} == wanted
    assert not Event.objects.filter(raised_json__contains="hunter2").exists()


def test_a_discard_leaves_the_error_that_the_job_died_of(db):
    job = handlers.end.enqueue("error")
    run_jobs()
    queueops.cancel(job.id)
    assert failure_of(job)[0] == DECLINED


def test_a_cancelled_job_was_aborted_whatever_it_had_raised_before_and_also_once_pruned(db):
    task = handlers.end.using(max_attempts=2, key="once")
    job = task.enqueue("error")
    run_jobs()
    queueops.cancel(job.id)
    assert failure_of(job) == (ABORTED, "It was cancelled.")
    list(prune.prune(0))
    assert failure_of(task.enqueue("error")) == (ABORTED, "It was cancelled.")


def test_a_failure_from_an_earlier_release_gives_the_line_of_its_timeline(db):
    job = handlers.end.enqueue("error")
    run_jobs()
    Event.objects.update(raised_json=None)
    assert failure_of(job) == (DECLINED, "Declined: No funds:")


@pytest.mark.slow_on_servers
def test_a_real_worker_tells_an_error_a_timeout_and_a_crash_apart(database, workers):
    failed, late = handlers.end.enqueue("error"), handlers.overrun.enqueue()
    workers.start(tasks=[handlers.__name__])
    assert failure_of(reaches(failed, "dead")) == (DECLINED, "No funds: \nTry another card.")
    assert failure_of(reaches(late, "dead")) == ("builtins.TimeoutError", "Ran past its timeout of 0.05 s.")
    kind, message = failure_of(reaches(handlers.end.enqueue("crash"), "dead"))
    assert (kind, "SIGKILL" in message) == (ABORTED, True)


def test_every_replay_gets_the_same_failure_whatever_becomes_of_the_child(database, board):
    board.note("raise", "at first")
    job = handlers.catch_and_wait.enqueue()
    run_jobs()
    child = Job.objects.get(task=handlers.fail_as_told.name)
    for name, message in (("first", "later"), ("second", None)):
        board.note("raise", message)
        queueops.requeue(child.id, despite_amends=True)
        run_jobs()
        queueops.send(job.id, name)
        run_jobs()
    assert board.notes("caught") == [["builtins.ValueError", "at first"]] * 3
