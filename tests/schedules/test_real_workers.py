from datetime import timedelta

import pytest

import queueops
from queueops.models import Job, Schedule, StoredSchedule
from queueops.store.schedules import schedule_rows
from tests.schedules.tasks import MIDDLEWARE, digest
from tests.support.waiting import wait_until

TASKS = ["tests.schedules.tasks", "tests.schedules.declared"]


def completed(task, **only):
    return Job.objects.filter(task=task, state="completed", **only).count()


@pytest.mark.slow_on_servers
def test_workers_fire_intervals_and_stored_schedules_and_skip_overlaps(database, workers, board):
    queueops.schedule("digest:7", digest.using(meta={"tenant": "acme"}).prepare(7), every=1)
    queueops.schedule("lost", queueops.get_task("gone").prepare(), every=1)
    queueops.schedule("refused", digest.using(meta={"suspended": True, "api_key": "k"}).prepare(8), every=1)
    queueops.schedule("paused", digest.prepare(9), every=1)
    schedule_rows.pause("paused", stored=True)
    first = StoredSchedule.objects.get(name="digest:7").next_at
    started = [workers.start("--concurrency", 4, tasks=TASKS, MIDDLEWARE=MIDDLEWARE) for _ in range(2)]

    board.wait_for("imports")
    wait_until(Schedule.objects.filter(stored=False).filter(task="slow_import", skips__gte=1).exists)
    assert Job.objects.filter(task="slow_import").count() == 1
    board.open("finish")
    board.wait_for("imports", 2)
    wait_until(lambda: completed("pulse") >= 2 and completed("digest") >= 2)
    for worker in started:
        worker.kill()

    jobs = list(Job.objects.filter(task="digest"))
    assert {(job.payload, job.meta["tenant"], job.meta["in_transaction"]) for job in jobs} == {
        ("[[7],{}]", "acme", False)
    }
    assert len({job.events.first().note for job in jobs}) == len(jobs)  # which say when each was due
    assert (StoredSchedule.objects.get(name="digest:7").next_at - first) % timedelta(seconds=1) == timedelta(0)
    assert not Job.objects.filter(task="gone").exists()
    assert "tenant is suspended" in StoredSchedule.objects.get(name="refused").error
    assert "".join(worker.output for worker in started).count("The schedule refused cannot enqueue its job") == 1
