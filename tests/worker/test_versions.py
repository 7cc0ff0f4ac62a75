"""queueops is upgraded on disk under a running worker."""

import shutil
from pathlib import Path

import psutil
import pytest

import queueops
from queueops.models import Worker
from tests.support.jobs import kinds, reaches, where
from tests.support.shop.tasks import echo
from tests.support.waiting import wait_until
from tests.worker import handlers

FROM_A_COPY = """
import sys; sys.path.insert(0, sys.argv[1])
import django.core.management
django.core.management.execute_from_command_line(["manage.py", "runworker", *sys.argv[2:]])
"""


@pytest.fixture
def installed(tmp_path):
    return Path(shutil.copytree(Path(queueops.__file__).parent, tmp_path / "queueops", symlinks=True))


def change_a_file(package):
    with (package / "rules" / "text.py").open("a") as file:
        file.write("# The next release.\n")


def move_the_executor(package):
    (package / "executor").rename(package / "elsewhere")


@pytest.mark.parametrize("upgrade", [change_a_file, move_the_executor])
def test_a_worker_whose_new_executor_is_another_version_says_so_and_exits(sqlite, workers, board, installed, upgrade):
    running = handlers.wait.enqueue()
    worker = workers.python("-c", FROM_A_COPY, installed.parent, "--processes=2", "--concurrency=1", "--no-fork")
    (busy,) = board.wait_for("started")
    idle = reaches(handlers.leak.enqueue(0), "completed").result
    assert idle != busy

    upgrade(installed)
    psutil.Process(idle).kill()
    wait_until(Worker.objects.filter(stopping=True).exists)
    waiting = echo.enqueue()
    board.open("go")
    assert worker.wait() == 1
    assert "upgraded or changed on disk" in worker.output.splitlines()[-1]
    assert (where(running), kinds(waiting), Worker.objects.count()) == ("completed", ["enqueued"], 0)


def test_a_forked_executor_has_the_code_that_its_worker_started_with(sqlite, workers, installed):
    workers.python("-c", FROM_A_COPY, installed.parent)
    first = reaches(handlers.leak.enqueue(0), "completed").result
    move_the_executor(installed)
    psutil.Process(first).kill()
    assert reaches(handlers.leak.enqueue(0), "completed").result != first
