"""Nothing that is slow or locked holds up claims, heartbeats, kills or other chores."""

import contextlib
import os
import signal
from datetime import timedelta

import psutil
import pytest
from django.db.models import F

import queueops
from queueops.models import Event, Job, Schedule, Worker
from queueops.store import db
from tests.store.puppet import ago, left_open
from tests.support.jobs import fresh, kinds, outlast_the_lease, reaches, where
from tests.support.servers import is_alive
from tests.support.shop.tasks import echo
from tests.support.waiting import wait_until
from tests.worker import handlers, step_handlers

pytestmark = pytest.mark.slow_on_servers

RECURRING = ["tests.worker.recurring"]
UNEVENTFUL = ["enqueued", "claimed", "completed"]
on_servers = pytest.mark.databases("postgresql", "mariadb")

WITH_A_FUNCTION_THAT_HANGS = """
import django.core.management, pkgutil, sys, time; django.setup()
from unittest import mock
from tests.support.board import board

def hang(*args):
    board.note("hanging")
    time.sleep(600)

with mock.patch(sys.argv[1], hang):
    django.core.management.call_command("runworker")
"""


def goes_on_working(board):
    """A new job starts, a schedule ticks and the heartbeat beats."""
    assert kinds(reaches(echo.enqueue(), "completed")) == UNEVENTFUL
    wait_until(lambda: Schedule.objects.update(next_at=ago(1)))
    board.wait_for("reports", len(board.notes("reports")) + 1)
    wait_until(Worker.objects.filter(heartbeat_at__gt=db.now()).exists)


@on_servers
def test_a_job_that_an_open_transaction_has_cancelled_holds_up_only_itself(database, workers, board):
    job = handlers.report_progress_then_take_a_step.enqueue()
    worker = workers.start(tasks=RECURRING, HEARTBEAT=0.2)
    wait_until(lambda: fresh(job).progress)
    with left_open(lambda: queueops.cancel(job.id)):
        board.wait_for("progress", len(board.notes("progress")) + 15)
        board.open("go")
        board.wait_for("stepping")
        goes_on_working(board)
    assert (reaches(job, "cancelled").attempts, job.steps.count()) == (1, 0)
    assert "database is busy" not in worker.output


@on_servers
def test_a_handler_that_waits_for_a_mark_on_a_locked_job_stops_without_a_kill(database, workers, board):
    jobs = [step_handlers.step_while_locked.enqueue(when) for when in ("start", "finish")]
    workers.start("--concurrency", 2, tasks=[step_handlers.__name__])
    executor, _ = board.wait_for("waiting", 2)
    with left_open(lambda: list(Job.objects.select_for_update())):
        board.open("locked")
        assert reaches(handlers.leak.enqueue(0), "completed").result == executor  # so a slot has come free in it
    assert [reaches(job, "dead").reason for job in jobs] == ["timeout", "timeout"]
    assert [job.steps.filter(finished_at=None).count() for job in jobs] == [0, 0]
    assert board.notes("charges") == [jobs[1].id]


@pytest.mark.slow
def test_a_worker_whose_dispatcher_hangs_lets_its_leases_expire(sqlite, workers, board):
    job = handlers.wait.enqueue()
    worker = workers.python(
        "-c", WITH_A_FUNCTION_THAT_HANGS, "queueops.worker.dispatch.outbox.Outbox.add", LEASE=2, HEARTBEAT=0.2
    )
    board.wait_for("started")
    board.open("go")
    board.wait_for("hanging")
    wait_until(lambda: "has stopped claiming and storing" in worker.output)
    wait_until(lambda: "recovered" in kinds(job))
    wait_until(lambda: Worker.objects.get().expires_at < db.now())


def test_a_worker_that_is_stopping_fires_no_schedule(sqlite, workers, board):
    handlers.wait.enqueue()
    worker = workers.start(tasks=RECURRING, HEARTBEAT=0.2)
    board.wait_for("started")
    wait_until(Schedule.objects.exists)
    worker.signal(signal.SIGTERM)
    wait_until(Worker.objects.filter(stopping=True).exists)
    Schedule.objects.update(next_at=ago(1))
    two_ticks_later = db.now() + timedelta(seconds=2)
    wait_until(Worker.objects.filter(heartbeat_at__gt=two_ticks_later).exists)
    assert Job.objects.count() == 1


@on_servers
def test_an_open_transaction_that_has_enqueued_holds_up_nothing_while_pruning_runs(database, workers, board):
    done = echo.enqueue()
    queueops.cancel(done.id)
    with left_open(echo.enqueue) as late:
        worker = workers.start(tasks=RECURRING, KEEP_COMPLETED=60, HEARTBEAT=0.2)
        Job.objects.filter(id=done.id).update(changed_at=ago(3600))
        wait_until(lambda: not Job.objects.filter(id=done.id).exists())
        goes_on_working(board)
    reaches(late, "completed")
    assert "database is busy" not in worker.output


@pytest.mark.parametrize("chore", ["queueops.store.attempts.recovery.recover", "queueops.store.upkeep.prune.prune"])
def test_a_chore_that_hangs_holds_up_no_job_no_other_chore_and_no_shutdown(sqlite, workers, board, chore):
    worker = workers.python("-c", WITH_A_FUNCTION_THAT_HANGS, chore, tasks=RECURRING, HEARTBEAT=0.2)
    board.wait_for("hanging")
    goes_on_working(board)
    assert (worker.stop(), Worker.objects.count()) == (0, 0)


@pytest.mark.slow
def test_a_job_that_takes_step_after_step_keeps_its_lease(database, workers, board):
    jobs = [step_handlers.take_steps_until_told.enqueue() for _ in range(4)]
    workers.start(tasks=[step_handlers.__name__], LEASE=4, HEARTBEAT=1.5)
    board.wait_for("started", 4)
    outlast_the_lease(jobs[0])
    board.open("go")
    assert [reaches(job, "completed").attempts for job in jobs] == [1] * 4


@pytest.fixture
def full_pipe():
    """The writing end of a pipe that nobody reads."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writing, b".")
    os.set_blocking(writing, True)
    yield writing
    os.close(reading)
    os.close(writing)


@pytest.mark.slow
def test_a_log_that_nobody_reads_holds_up_no_heartbeat_kill_or_shutdown(sqlite, workers, board, full_pipe):
    worker = workers.start(pipe=full_pipe, tasks=RECURRING, HEARTBEAT=0.2, SHUTDOWN_GRACE=0)
    goes_on_working(board)
    stuck = handlers.shout.enqueue()
    executor = psutil.Process(board.wait_for("shouting")[0])
    assert reaches(stuck, "dead").reason == "timeout" and not is_alive(executor)

    interrupted = handlers.wait.enqueue()
    board.wait_for("started")
    assert (worker.stop(), where(interrupted), Worker.objects.count()) == (0, "ready interrupted", 0)


def test_a_worker_finds_the_urgent_job_in_a_flood_while_every_slot_is_busy(sqlite, workers, board):
    handlers.wait.enqueue()
    workers.start("--concurrency", 1)
    board.wait_for("started")
    queueops.enqueue_many([echo.using(run_after=600).prepare()] * 3000)
    urgent = echo.using(run_after=601, priority=100).enqueue()
    Job.objects.filter(state="scheduled").update(run_after=F("run_after") - 700 * 1_000_000)
    reaches(urgent, "ready")
    board.open("go")
    reaches(urgent, "completed")
    assert Event.objects.filter(kind="claimed")[1].job_id == urgent.id
