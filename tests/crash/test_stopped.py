"""Processes that are stopped by SIGSTOP."""

import signal

import psutil
import pytest

from queueops.models import Audit, Worker
from queueops.store.workers import ask_to_stop
from tests.dashboard.situations import text
from tests.store.puppet import Puppet
from tests.support.jobs import reaches, where
from tests.support.shop.tasks import echo
from tests.support.waiting import wait_until


@pytest.mark.slow
def test_a_stopped_executor_is_replaced_and_the_page_says_so(sqlite, workers, admin_client):
    worker = workers.start("--processes", 1)
    reaches(echo.enqueue(1), "completed")
    executor = psutil.Process(worker.registration().executors[0][0])
    executor.send_signal(signal.SIGSTOP)
    wait_until(lambda: executor.status() == psutil.STATUS_STOPPED)
    assert reaches(echo.enqueue(2), "completed").result == 2
    wait_until(Audit.objects.filter(action="executor_replaced").exists)
    assert f"pid {executor.pid}, stayed stopped by a signal" in text(admin_client.get("/queue/workers/"))
    assert not executor.is_running()


@pytest.mark.slow
@pytest.mark.parametrize("taken_for_lost", [False, True])
def test_a_frozen_worker_that_was_asked_to_stop_claims_nothing_when_it_wakes(sqlite, workers, taken_for_lost):
    worker = workers.start()
    reaches(echo.enqueue(1), "completed")
    worker_id = worker.registration().id
    worker.freeze()
    ask_to_stop(worker_id, actor="olga")
    if taken_for_lost:
        Worker.objects.all().delete()
    job = echo.enqueue(2)
    worker.thaw()
    assert (worker.wait(), where(job)) == (0, "ready")


def test_the_request_shows_on_a_silent_worker_and_holds_from_its_commit(database, admin_client):
    worker = Puppet()
    echo.enqueue(1)
    ask_to_stop(worker.id, actor="olga", note="it hangs")
    assert worker.claim() == []
    Worker.objects.update(expires_at=1)
    assert "Asked to stop by olga, just now : it hangs. If it wakes" in text(admin_client.get("/queue/workers/"))
