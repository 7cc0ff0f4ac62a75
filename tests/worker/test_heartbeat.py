import signal

import pytest

import queueops
from queueops.models import Job, Worker
from queueops.queries.snapshot import Snapshot
from tests.store.puppet import ago
from tests.support.jobs import fresh, kinds, outlast_the_lease, reaches, where
from tests.support.shop.tasks import echo, fail
from tests.support.waiting import wait_until
from tests.worker import handlers, step_handlers

pytestmark = pytest.mark.slow_on_servers

ONE_JOB_AT_ONCE = """
import django.core.management; django.setup()
from queueops.store.upkeep import prune
from queueops.store.attempts import recovery
prune.AT_ONCE = recovery.AT_ONCE = 1
django.core.management.call_command("runworker", "--concurrency=1")
"""


def test_the_heartbeat_keeps_long_handlers_leased_even_during_a_shutdown(database, workers, board):
    jobs = [handlers.wait.enqueue(), handlers.await_gate.enqueue()]
    worker = workers.start(LEASE=3, HEARTBEAT=0.2, SHUTDOWN_GRACE=600)
    board.wait_for("started", 2)
    jobs.append(handlers.hold_the_gil.enqueue())
    board.wait_for("started", 3)

    outlast_the_lease(jobs[-1])
    worker.signal(signal.SIGTERM)
    outlast_the_lease(jobs[-1])
    board.open("go")
    assert worker.wait() == 0
    assert [kinds(job) for job in jobs] == [["enqueued", "claimed", "completed"]] * 3
    assert fresh(jobs[0]).result == "passed go at attempt 1"


def test_heartbeats_go_on_inside_a_long_drain_recovery_and_pruning(database, workers):
    size, loops = 2000, {"drain": "ready", "recovery": "running", "pruning": "cancelled"}
    queueops.enqueue_many(request for name in loops for request in [echo.using(queue_name=name).prepare()] * size)
    claimed = {"state": "running", "attempts": 1, "started_at": ago(60), "worker": "gone", "token": 1}
    Job.objects.filter(queue="recovery").update(**claimed, lease_expires_at=0)
    Job.objects.filter(queue="pruning").update(state="cancelled", changed_at=ago(30 * 86400))
    worker = workers.python("-c", ONE_JOB_AT_ONCE, HEARTBEAT=0.02)

    def left():
        return [Job.objects.filter(queue=queue, state=state).count() for queue, state in loops.items()]

    wait_until(lambda: max(left()) < size)
    beat = worker.registration().heartbeat_at
    wait_until(Worker.objects.filter(heartbeat_at__gt=beat).exists)
    assert min(left()) > 0


def test_a_worker_whose_registration_is_gone_aborts_its_handlers_and_registers_afresh(database, workers, board):
    job, worker = handlers.wait.enqueue(), workers.start(HEARTBEAT=0.2)
    board.wait_for("started")
    first = worker.registration().id
    Worker.objects.all().delete()

    second = reaches(job, "running", attempts=2).worker
    assert first != second == worker.registration().id
    wait_until(job.events.filter(actor=first, kind__in=["failed", "late_outcome"], note__contains="Stopped").exists)
    board.open("go")
    assert reaches(job, "completed").result == "passed go at attempt 2"


@pytest.mark.databases("postgresql")
def test_leases_steps_limits_and_failures_work_with_server_side_binding(database, workers, board):
    bound = {"DATABASES": {"default": {**database.settings, "OPTIONS": {"server_side_binding": True}}}}
    job, ended = handlers.wait.enqueue(), fail.enqueue()
    tasks = [step_handlers.fail_after_a_step, step_handlers.write_then_fail_once, *[handlers.two_at_a_time] * 3]
    others = [handlers.talk.enqueue("hello"), *(task.enqueue() for task in tasks)]
    worker = workers.start("--exclusive=only", settings=bound, tasks=[step_handlers.__name__], LEASE=3, HEARTBEAT=0.2)
    board.wait_for("started")
    outlast_the_lease(job)
    board.open("go")
    assert kinds(reaches(job, "completed")) == ["enqueued", "claimed", "completed"]
    assert [reaches(other, "completed").attempts for other in others] == [1, 2, 2, 1, 1, 1]
    assert (where(ended), worker.stop()) == ("dead error", 0)
    assert "Database trouble" not in worker.output


@pytest.mark.slow
@pytest.mark.databases("sqlite", "postgresql")
def test_a_frozen_worker_is_late_long_before_its_lease_ends(database, workers):
    worker = workers.start(LEASE=600, HEARTBEAT=0.2)
    worker.registration()
    worker.freeze()
    wait_until(lambda: Snapshot().workers[0].status == "late")
    worker.thaw()
    wait_until(lambda: Snapshot().workers[0].status == "live")
