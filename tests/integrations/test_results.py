import asyncio
import pickle
from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction
from django.db.transaction import TransactionManagementError

import queueops
from queueops.models import Job
from queueops.rules.secrets.masks import MASKED
from queueops.testing import run_jobs
from tests.support.shop.tasks import echo, fail, hold, refuse


@pytest.mark.slow_on_servers
def test_it_waits_for_a_real_worker_without_blocking_an_event_loop(database, workers, tmp_path):
    first, doomed, held = echo.enqueue({"total": 3}), fail.enqueue(), hold.enqueue(str(tmp_path / "go"))
    workers.start()
    assert (first.get_result(60), first.state) == ({"total": 3}, "completed")
    with pytest.raises(queueops.JobFailed, match="out of stock"):
        doomed.get_result(timedelta(minutes=1))

    async def wait_and_let_go():
        waiting = asyncio.create_task(held.aget_result(60))
        await asyncio.sleep(0.05)
        assert not waiting.done()
        (tmp_path / "go").touch()
        return await waiting

    assert async_to_sync(wait_and_let_go)() == 1


def test_a_job_that_did_not_complete_raises_with_the_job_and_without_its_secrets(database):
    dead, quarantined = fail.enqueue(), refuse.using(meta={"token": "hunter-two"}).enqueue("bad hunter-two")
    cancelled = queueops.cancel(echo.enqueue().id, actor="ana")
    run_jobs()
    for job, state, said in (
        (dead, "dead", "is dead (error). RuntimeError: out of stock"),
        (quarantined, "quarantined", f"bad {MASKED}"),
        (cancelled, "cancelled", "is cancelled."),
    ):
        with pytest.raises(queueops.JobFailed) as raised:
            job.get_result()
        copy = pickle.loads(pickle.dumps(raised.value))
        assert (copy.job.id, copy.job.state, str(copy).endswith(said)) == (job.id, state, True), str(copy)


def test_a_timeout_leaves_the_job_alone(sqlite):
    job = echo.enqueue(7)
    for timeout in (0, 0.02):
        with pytest.raises(TimeoutError, match=f"Job {job.id}, echo, is still ready after {timeout} s"):
            job.get_result(timeout)
    with pytest.raises(TimeoutError):
        async_to_sync(job.aget_result)(0.02)
    run_jobs()
    assert job.get_result(0) == 7


def test_in_a_transaction_it_answers_but_does_not_wait(database):
    with transaction.atomic():
        job = echo.enqueue(7)
        with pytest.raises(TransactionManagementError, match="inside a transaction"):
            job.get_result(5)
        with pytest.raises(TransactionManagementError):
            async_to_sync(job.aget_result)(5)
        run_jobs()
        assert job.get_result(5) == 7
        transaction.set_rollback(True)
    with pytest.raises(Job.DoesNotExist, match="rolled back"):
        job.get_result(5)


@pytest.mark.parametrize("timeout", [-1, "5", float("nan")])
def test_a_bad_timeout_is_named(sqlite, timeout):
    with pytest.raises(ValueError, match="timeout must be"):
        echo.enqueue().get_result(timeout)
