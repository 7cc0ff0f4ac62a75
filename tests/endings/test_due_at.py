"""`context.due_at`."""

from datetime import timedelta

import pytest
from django.utils import timezone

import queueops
from queueops.models import Job, StoredSchedule
from queueops.testing import run_jobs
from tests.dashboard.situations import client_with
from tests.endings import handlers
from tests.schedules.rounds import one_round, overdue
from tests.support.jobs import fresh, reaches

HOUR = 3600


@pytest.mark.parametrize("task", [handlers.note_due, handlers.anote_due], ids=["sync", "async"])
def test_it_is_the_same_after_a_retry_a_snooze_a_requeue_and_a_wait(database, board, task):
    job = task.enqueue()
    run_jobs(scheduled=True)
    queueops.requeue(job.id)
    run_jobs(scheduled=True)
    assert board.notes("due") == [job.run_after.isoformat()] * 5


@pytest.mark.slow_on_servers
def test_in_a_real_worker_it_is_the_tick_in_every_attempt(database, workers, board):
    queueops.schedule("hourly", handlers.anote_due.prepare(), every=HOUR)
    overdue(600)
    tick = StoredSchedule.objects.get().next_at
    one_round()
    job = Job.objects.get()
    workers.start(tasks=[handlers.__name__])
    queueops.requeue(reaches(job, "dead").id)
    reaches(job, "completed")
    assert set(board.notes("due")) == {tick.isoformat()}


@pytest.mark.parametrize("delay", [0, 2 * HOUR])
def test_of_many_missed_ticks_it_is_the_last_even_with_a_delay(database, delay):
    queueops.schedule("hourly", handlers.tell_due.using(run_after=delay).prepare(), cron="@hourly")
    overdue(5 * HOUR)
    one_round()
    last_tick = StoredSchedule.objects.get().next_at - timedelta(hours=1)
    (job,) = run_jobs(scheduled=True)
    assert job.result == last_tick.isoformat()
    assert "<dt>First due</dt>" in client_with("view_job").get(f"/queue/jobs/{job.id}/").text


def test_a_job_that_is_run_early_fell_due_then_and_nothing_is_stored_for_it(db):
    job = queueops.run_now(handlers.tell_due.using(run_after=HOUR).enqueue().id)
    run_jobs()
    assert (fresh(job).result, fresh(job).first_due_at) == (job.run_after.isoformat(), None)


def test_outside_a_job_it_is_the_present():
    assert timezone.now().isoformat() <= handlers.tell_due.call() <= timezone.now().isoformat()
