"""Executors are forked from a template where that is safe, and else started afresh."""

import os
import signal
import sys

import psutil
import pytest

from tests.support.jobs import fresh, reaches
from tests.support.servers import is_alive
from tests.support.waiting import wait_until
from tests.worker import handlers, inherited

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks.")
TASKS = [inherited.__name__, handlers.__name__]


def described():
    return reaches(inherited.describe.enqueue(), "completed").result


def test_forks_draw_other_random_numbers_and_leave_a_shared_directory_alone(sqlite, workers):
    worker = workers.start(tasks=TASKS, env={"AT_IMPORT": "a directory"})
    first = described()
    wait_until(lambda: len(worker.registration().executors) == 1)  # The first has exited.
    second = described()
    assert first["is_forked"] and second["is_forked"] and second["has_directory"]
    assert len({*first["numbers"], *second["numbers"]}) == 2
    assert worker.registration().why_not_forked is None


@pytest.mark.parametrize("held", [pytest.param(each, marks=pytest.mark.slow) for each in [*inherited.AT_IMPORT][1:-1]])
def test_what_forks_could_not_share_is_named_and_executors_start_afresh(sqlite, workers, held):
    worker = workers.start(tasks=TASKS, env={"AT_IMPORT": held})
    assert not described()["is_forked"]
    assert held in worker.registration().why_not_forked


def test_the_workers_page_says_why_executors_are_not_forked(sqlite, workers, admin_client):
    workers.start(tasks=TASKS, env={"AT_IMPORT": "a socket"})
    assert not described()["is_forked"]
    assert "not forked, because a socket is open" in admin_client.get("/queue/workers/").text


def test_a_descriptor_from_the_launcher_does_not_stop_the_forking(sqlite, workers):
    launcher = "import os, subprocess, sys; subprocess.run([sys.executable, *sys.argv[1:]], pass_fds=os.pipe())"
    workers.python("-c", launcher, "-m", "django", "runworker", tasks=TASKS)
    assert described()["is_forked"]


def test_a_log_file_does_not_stop_the_forking(sqlite, workers, tmp_path):
    handler = {"class": "logging.FileHandler", "filename": str(tmp_path / "log")}
    logging = {"version": 1, "handlers": {"file": handler}, "root": {"handlers": ["file"]}}
    workers.start(tasks=TASKS, settings={"LOGGING": logging})
    assert described()["is_forked"]


@pytest.mark.parametrize("number", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)])
def test_a_worker_that_loses_its_template_goes_on_without_it(sqlite, workers, board, number):
    running = handlers.wait.enqueue()
    worker = workers.start(tasks=TASKS)
    executor = psutil.Process(board.wait_for("started")[0])
    os.kill(executor.ppid(), number)
    assert not described()["is_forked"]
    assert fresh(running).attempts == 1

    executor.kill()
    board.open("go")
    assert reaches(running, "completed").attempts == 2
    assert "has died or stopped answering" in worker.registration().why_not_forked
    assert worker.stop() == 0


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_the_template_ends_with_its_worker(sqlite, workers, number):
    worker = workers.start(tasks=TASKS)
    template = psutil.Process(reaches(handlers.leak.enqueue(0), "completed").result).parent()
    assert template.ppid() == worker.pid
    worker.signal(number)
    wait_until(lambda: not is_alive(template))
