"""Several processes on one database."""

from itertools import accumulate

import pytest
from django.db import transaction

import queueops
from queueops.models import Job, Schedule, Worker
from tests.store.puppet import ago
from tests.support.databases import connected_to
from tests.support.jobs import kinds, reaches, where
from tests.support.shop.tasks import echo, fail
from tests.support.waiting import wait_until
from tests.worker import handlers, step_handlers

pytestmark = pytest.mark.slow_on_servers


def test_four_processes_racing_make_one_job_and_one_lease(database, workers, board):
    assert workers.python("-m", "tests.worker.race").wait() == 0
    job = Job.objects.get()
    assert board.notes("enqueued") == [job.id] * 4
    assert (sorted(board.notes("claimed")), kinds(job)) == ([[], [], [], [job.id]], ["enqueued", "claimed"])


def test_two_workers_share_limits_and_obey_pause_and_cancel(database, workers, board):
    queueops.pause("paused", actor="ops", reason="migrating")
    paused = echo.using(queue_name="paused", priority=100).enqueue()
    limited = queueops.enqueue_many(handlers.two_at_a_time.using(queue_name=name).prepare() for name in "ab" * 8)
    endless = [
        handlers.wait.using(queue_name="a").enqueue("never"),
        handlers.await_gate.using(queue_name="b").enqueue("never"),
    ]
    for name in "ab":
        workers.start(f"--queues={name},paused")

    assert len(set(board.wait_for("started", 2))) == 2
    board.wait_for("limited", 2)
    board.open("go")
    wait_until(lambda: Job.objects.filter(id__in=limited, state="completed").count() == len(limited))
    assert max(accumulate(board.notes("limited"))) == 2

    for job in endless:
        queueops.cancel(job.id, actor="ops", note="not needed")
    assert [kinds(reaches(job, "cancelled"))[2:] for job in endless] == [["cancel_requested", "cancelled"]] * 2
    assert where(paused) == "ready"
    queueops.resume("paused")
    reaches(paused, "completed")


def test_two_workers_fire_each_tick_once_and_prune_only_what_is_finished(database, workers, board):
    dead = fail.enqueue()
    for _ in range(2):
        workers.start(tasks=["tests.worker.recurring"], KEEP_COMPLETED=0)
    wait_until(lambda: Worker.objects.count() == 2 and Schedule.objects.exists())
    reaches(dead, "dead")
    assert Schedule.objects.get().last_at is None

    for tick in (1, 2):
        Schedule.objects.update(next_at=ago(tick * 1000 * 86400))
        board.wait_for("reports", tick)
        wait_until(lambda: Job.objects.count() == 1)
    assert (len(board.notes("reports")), where(dead)) == (2, "dead error")


def test_a_router_can_put_the_queue_on_another_alias(database, workers, settings, tmp_path, board):
    # Any use of the default alias fails: it has no tables.
    empty = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "empty.sqlite3")}
    routed = {"DATABASES": {"default": empty, "queue": database.settings}}
    routed["DATABASE_ROUTERS"] = settings.DATABASE_ROUTERS = ["tests.worker.routing.QueueApart"]
    with connected_to(empty), connected_to(database.settings, alias="queue"):
        workers.start(settings=routed, tasks=[step_handlers.__name__]).registration()
        with transaction.atomic(using="queue"):
            echo.enqueue("rolled back")
            transaction.set_rollback(True, using="queue")
        jobs = [step_handlers.fail_after_a_step.using(key="k").enqueue(), handlers.two_at_a_time.enqueue()]
        board.open("go")
        assert queueops.requeue(reaches(fail.enqueue(), "dead").id).attempts == 0
        assert [reaches(job, "completed").attempts for job in jobs] == [2, 1]
        assert Job.objects.count() == 3
    settings.DATABASE_ROUTERS = []
