"""Handlers that take their process down, or will not stop."""

import psutil
import pytest

from tests.support.jobs import fresh, reaches, where
from tests.support.servers import is_alive
from tests.support.shop.tasks import echo
from tests.support.waiting import wait_until
from tests.worker import handlers

pytestmark = pytest.mark.slow_on_servers

DEATHS = {"sqlite": ("exit", "code 3"), "postgresql": ("SIGSEGV", "SIGSEGV"), "mysql": ("SIGKILL", "out of memory")}


def test_a_job_that_always_kills_its_process_ends_dead_and_its_neighbour_completes(database, workers, board):
    how, evidence = DEATHS[database.server.vendor]  # One on each database, because each takes five processes.
    neighbour, culprit = handlers.wait.enqueue(), handlers.die.enqueue(how)
    worker = workers.start()
    assert evidence in reaches(culprit, "dead", reason="crashed", attempts=3).error
    board.open("go")
    assert reaches(neighbour, "completed").attempts == 3
    assert worker.running


@pytest.mark.slow
def test_a_job_that_swallows_everything_is_stopped_from_outside_once_its_neighbour_is_done(sqlite, workers, board):
    stubborn, neighbour = handlers.swallow_everything.enqueue(), handlers.wait.enqueue()
    worker = workers.start(SHUTDOWN_GRACE=600)
    program, executor = (psutil.Process(board.wait_for(topic)[0]) for topic in ("programs", "started"))

    wait_until(lambda: "is retired" in worker.output)
    assert reaches(handlers.leak.enqueue(0), "completed").result != executor.pid
    assert (where(stubborn), is_alive(executor)) == ("running", True)
    board.open("go")
    reaches(stubborn, "dead", reason="timeout")
    assert (where(neighbour), fresh(neighbour).attempts) == ("completed", 1)
    wait_until(lambda: not (is_alive(executor) or is_alive(program)))


def test_an_executor_over_the_memory_limit_is_replaced_without_disturbing_its_jobs(sqlite, workers, board):
    running = handlers.wait.enqueue()
    workers.start("--max-memory", 150, SHUTDOWN_GRACE=0)
    bloated = psutil.Process(reaches(handlers.leak.enqueue(150), "completed").result)
    assert reaches(handlers.leak.enqueue(0), "completed").result != bloated.pid
    board.open("go")
    assert reaches(running, "completed").attempts == 1
    wait_until(lambda: not is_alive(bloated))


def test_an_executor_that_starts_over_the_memory_limit_is_replaced_only_once_it_has_grown_by_as_much(sqlite, workers):
    worker = workers.start("--max-memory", 25)
    (first,) = {reaches(handlers.leak.enqueue(0), "completed").result for _ in range(5)}
    assert reaches(handlers.leak.enqueue(100), "completed").result == first
    assert reaches(handlers.leak.enqueue(0), "completed").result != first
    wait_until(lambda: "A new executor already uses" in worker.output)


def test_an_executor_that_cannot_start_costs_no_attempt_and_is_tried_again(sqlite, workers, board):
    job = echo.enqueue()
    worker = workers.start("--no-fork", tasks=["tests.crash.broken_import"])
    wait_until(lambda: "could not start: it exited with code 70" in worker.output)
    assert fresh(job).attempts == 0
    board.open("mended")
    assert reaches(job, "completed").attempts == 1
