"""Workers that are killed, frozen or wrong about the time."""

import signal

import psutil
import pytest

from queueops.models import Audit, Job, Worker
from queueops.store.workers import take_exclusive
from tests.store.puppet import Puppet, ago, judging, recover
from tests.support.jobs import fresh, kinds, reaches, where
from tests.support.servers import is_alive
from tests.support.shop.tasks import echo
from tests.support.waiting import wait_until
from tests.worker import handlers

pytestmark = pytest.mark.slow_on_servers


def test_a_killed_workers_job_and_exclusive_lease_pass_on_without_waiting_for_the_lease(database, workers, board):
    job = handlers.start_a_program.enqueue()
    holder = workers.start("--exclusive=nightly", LEASE=3600)
    program = psutil.Process(board.wait_for("programs")[0])
    standby = workers.start("--exclusive=nightly", "--standby", LEASE=3600)
    wait_until(lambda: "Standing by" in standby.output)

    holder.signal(signal.SIGKILL)  # The runworker process alone.
    assert reaches(job, "completed", attempts=2).worker == Worker.objects.get(exclusive="nightly").id
    assert f"pid {holder.pid} on" in job.events.get(kind="recovered").note
    wait_until(lambda: not (holder.descendants() or is_alive(program)))
    wait_until(Audit.objects.filter(action="worker_lost").exists)


def test_an_exclusive_lease_outlasts_its_connection_and_whoever_lacks_it_exits(database, workers, board):
    job, holder = handlers.wait.enqueue(), workers.start("--exclusive=nightly")
    board.wait_for("started")
    if database.name != "sqlite":
        database.drop_connections()
    loser = workers.start("--exclusive=nightly")
    assert loser.wait() != 0
    assert f"held by worker {holder.registration().id}" in loser.output
    assert (Worker.objects.get().exclusive, kinds(job)) == ("nightly", ["enqueued", "claimed"])

    usurper = Puppet("usurper")
    wait_until(lambda: take_exclusive(usurper.id, "nightly", judging("dead")) is None)
    assert holder.wait() != 0
    assert where(job) == "ready interrupted"


def test_a_worker_that_slept_for_an_hour_is_fenced_registers_afresh_and_works(database, workers, board):
    job, sleeper = handlers.ignore_aborts.enqueue(), workers.start(LEASE=6)
    board.wait_for("started")
    before = sleeper.registration().id
    sleeper.freeze()
    Job.objects.update(lease_expires_at=ago(3600))
    Worker.objects.update(expires_at=ago(3600))
    wait_until(recover)
    successor = Puppet()
    claim = successor.claim_one()

    board.open("go")
    sleeper.thaw()
    wait_until(lambda: "late_outcome" in kinds(job))
    assert (where(job), fresh(job).token) == ("running", claim.token)
    assert reaches(echo.enqueue(), "completed").worker == sleeper.registration().id != before
    assert successor.settle(claim) == "completed"


def test_a_worker_with_a_fast_clock_takes_no_lease_and_starts_nothing_early(database, workers):
    leased = echo.enqueue()
    Puppet(lease=300).claim_one()
    soon, due = echo.using(run_after=300).enqueue(), echo.enqueue()
    workers.burst(tasks=["tests.crash.fast_clock"])
    assert [where(job) for job in (leased, soon, due)] == ["running", "scheduled", "completed"]
    assert fresh(due).changed_at < fresh(soon).run_after
