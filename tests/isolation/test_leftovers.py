"""An attempt has ended only when the work that it was waiting for has."""

import contextlib
import os

import psutil
import pytest

from tests.isolation import neighbours
from tests.support.jobs import reaches, where
from tests.support.servers import is_alive
from tests.support.shop.tasks import echo
from tests.support.waiting import wait_until


@pytest.fixture(params=["forked", pytest.param("afresh", marks=pytest.mark.slow)])
def flags(request):
    return ["--no-fork"] if request.param == "afresh" else []


@pytest.mark.slow
@pytest.mark.parametrize("how", ["own pool", "wrapped future", "program", "own timeout in a group", *neighbours.STARTS])
def test_each_kind_of_work_holds_its_attempt_by_itself(sqlite, workers, board, how):
    job = (neighbours.await_elsewhere if how in neighbours.AWAITS else neighbours.start_and_poll).enqueue(how)
    neighbours.wait_carefully.enqueue()
    worker = workers.start()
    wait_until(lambda: "is retired" in worker.output or where(job).startswith("dead"))
    assert where(job) == "running"
    board.open("go")
    assert "killed" not in reaches(job, "dead").error


@pytest.mark.slow
def test_no_neighbour_is_killed_for_a_call_in_a_shared_pool_that_may_be_its_own(sqlite, workers, board):
    neighbour = neighbours.wait_in_a_shared_pool.enqueue()
    innocent, guilty = (neighbours.give_up_on_a_shared_pool.enqueue(gate) for gate in (None, "never"))
    workers.start(SHUTDOWN_GRACE=0)
    executor = psutil.Process(board.wait_for("started")[0])
    assert "may be its own" in wait_until(guilty.logs.first).text
    for _ in range(3):
        reaches(echo.enqueue(), "completed")
    board.open("go")
    assert reaches(neighbour, "completed").result == executor.pid
    assert "may have left a call in a thread pool running" in reaches(guilty, "dead").events.last().note
    assert not is_alive(executor) and reaches(innocent, "dead").reason == "error"


def test_an_executor_replaces_no_function_of_threads_processes_or_asyncio(sqlite, workers):
    workers.start()
    reaches(neighbours.use_a_thread.enqueue(), "completed")
    assert reaches(neighbours.list_patches.enqueue(), "completed").result == []


def test_an_attempt_keeps_its_lease_until_what_it_was_waiting_for_has_ended(sqlite, workers, board, flags):
    jobs = {how: neighbours.await_elsewhere.enqueue(how) for how in neighbours.AWAITS}
    jobs |= {how: neighbours.start_and_poll.enqueue(how) for how in neighbours.STARTS}
    patient = neighbours.wait_carefully.enqueue()  # For its sake the executor is not killed, however slow the test.
    workers.start("--concurrency", 20, *flags)
    board.wait_for("handler ended", len(jobs))
    for _ in range(3):
        reaches(echo.enqueue(), "completed")
    assert {how: where(job) for how, job in jobs.items()} == dict.fromkeys(jobs, "running")

    board.open("go")
    for how, job in jobs.items():
        assert "killed" not in reaches(job, "dead", reason="error" if "own timeout" in how else "timeout").error
    assert where(patient) == "running"


def test_a_command_does_not_outlive_the_failed_attempt_that_killed_its_shell(sqlite, workers, board, flags):
    jobs = [neighbours.kill_a_shell.enqueue(), neighbours.kill_a_shell_asynchronously.enqueue()]
    in_a_step = neighbours.kill_a_shell_in_a_step.enqueue()
    workers.start(*flags)
    reaches(in_a_step, "quarantined")
    for job in jobs:
        reaches(job, "dead", reason="error")
    for pid in board.notes("commands"):
        with contextlib.suppress(psutil.NoSuchProcess):
            command = psutil.Process(pid)
            wait_until(lambda command=command: not is_alive(command))
    assert board.notes("paid") == []


def test_what_ends_with_an_executor_is_named(sqlite, workers):
    isolated, replaced = neighbours.leave_a_thread_in_isolation.enqueue(), neighbours.become_another_program.enqueue()
    workers.start()
    assert "left a thread running, which ends with" in reaches(isolated, "completed").events.last().note
    assert "as os.exec does" in reaches(replaced, "dead").events.last().note


def test_a_helper_that_a_job_starts_for_good_keeps_no_attempt_open(sqlite, workers):
    returns, raises = (neighbours.start_a_helper_for_good.enqueue(fail) for fail in (False, True))
    workers.burst()
    assert (where(returns), where(raises)) == ("completed", "dead error")


@pytest.mark.slow
def test_a_step_whose_thread_will_not_end_is_quarantined_only_once_that_thread_is_gone(database, workers, board, flags):
    job = neighbours.charge_in_a_thread.enqueue()
    workers.start(*flags)
    executor = psutil.Process(board.wait_for("started")[0])
    reaches(job, "quarantined", reason="uncertain")
    assert not is_alive(executor)
    assert "left a call in a pool running. It had to be killed" in job.events.last().note


def test_one_jobs_threads_do_not_starve_anothers(sqlite, workers, board):
    most = min(32, os.cpu_count() + 4)  # What asyncio's own pool would hold.
    jobs = [neighbours.wait_in_threads.enqueue(count) for count in (most, 1)]
    workers.start()
    board.wait_for("threads", most + 1)
    board.open("go")
    for job in jobs:
        reaches(job, "completed")
