"""What an attempt held is freed when it ends, with the garbage collector switched off."""

import gc
import logging
import platform
import traceback

import psutil
import pytest

import queueops
from queueops.models import Job
from queueops.testing import run_jobs
from tests.isolation import hoarders
from tests.isolation.hoarders import ONLY_ASYNC, WITH_STEPS, WITHOUT_STEPS
from tests.support.board import board
from tests.support.jobs import reaches
from tests.support.waiting import wait_until
from tests.worker import handlers
from tests.workflows.scripts import deploy, outcome_of  # noqa: F401

TASKS = {"default": {"BACKEND": "queueops.backend.Backend"}}
WAYS = {
    "plain": WITHOUT_STEPS + WITH_STEPS,
    "awaiting": WITHOUT_STEPS + WITH_STEPS + ONLY_ASYNC,
    "slow": ["timeout"],
    "slow_awaiting": ["async timeout"],
    "decorated": WITHOUT_STEPS,
    "atomic": WITHOUT_STEPS,
    "of_django": WITHOUT_STEPS,
}
MIDDLEWARE = [[], [f"{hoarders.__name__}.Wrapping", f"{hoarders.__name__}.Replacing"]]
with_and_without_middleware = pytest.mark.parametrize("middleware", MIDDLEWARE, ids=["bare", "middleware"])


@pytest.fixture(autouse=True)
def project(settings):
    settings.TASKS = TASKS
    hoarders.alive.clear()
    logging.disable()  # pytest keeps each record, and with it any exception
    yield
    logging.disable(logging.NOTSET)
    gc.enable()


def enqueue_every_way(name):
    task = getattr(hoarders, name)
    for way in WAYS[name]:
        task.enqueue(way)


@with_and_without_middleware
@pytest.mark.parametrize("name", WAYS)
def test_nothing_of_an_attempt_is_left_in_a_test(sqlite, settings, name, middleware):
    settings.QUEUEOPS = {"MIDDLEWARE": middleware}
    enqueue_every_way(name)
    assert len(run_jobs(queues=["default"])) == len(WAYS[name])
    assert sorted(hoarders.alive.values()) == []


@with_and_without_middleware
@pytest.mark.parametrize("slots", [1, 4])
def test_nothing_of_an_attempt_is_left_in_an_executor(sqlite, workers, slots, middleware):
    for name in WAYS:
        enqueue_every_way(name)
    flags = ["--queues", "default", "--processes", 1, "--concurrency", slots]
    workers.start(*flags, tasks=[hoarders.__name__], settings={"TASKS": TASKS}, MIDDLEWARE=middleware)
    wait_until(lambda: not Job.objects.filter(queue="default", state__in=["ready", "running"]).exists())
    wait_until(lambda: hoarders.report.enqueue().get_result(timeout=30) == [])  # The last may still be returning.


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="It is glibc that would keep the memory.")
def test_an_idle_executor_has_given_large_blocks_back_to_the_system(sqlite, workers):
    workers.start(tasks=[__name__, handlers.__name__])
    executor = psutil.Process(reaches(handlers.leak.enqueue(0), "completed").result)
    before = executor.memory_info().rss
    for count in (1, 9):  # The first teaches glibc that such blocks are usual.
        for job in [hold_and_raise.enqueue(count) for _ in range(min(count, 8))]:
            reaches(job, "dead")
    wait_until(lambda: executor.memory_info().rss < before + 30 * 2**20)


@queueops.task(max_attempts=1)
def hold_and_raise(together):
    block = b"x" * 30_000_000
    board.note("holding")
    board.wait_for("holding", together)
    raise ValueError(len(block))


def test_an_error_that_is_raised_for_the_test_keeps_its_frames(sqlite):
    hoarders.plain.enqueue("chain")
    with pytest.raises(KeyError) as raised:
        run_jobs(raise_errors=True)
    assert any("hoard" in frame.f_locals for frame, _ in traceback.walk_tb(raised.value.__traceback__))
    assert raised.value.__cause__.__traceback__


def test_a_generator_that_has_caught_the_error_goes_on(sqlite, deploy):  # noqa: F811
    def catching():
        while True:
            try:
                hoarders.fail()
            except ValueError as error:
                yield error

    def handler(context):
        raise next(errors)

    errors = catching()
    deploy(handler)
    assert outcome_of().state == "scheduled"
    assert isinstance(next(errors), ValueError)
