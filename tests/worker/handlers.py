"""Handlers that behave well and badly. They live apart from the tests so that workers need not import pytest."""

import asyncio
import contextlib
import ctypes
import logging
import os
import resource
import signal
import subprocess
import time

from django.db import connection, transaction
from django.utils import timezone, translation

import queueops
from queueops import task
from tests.support.board import board
from tests.support.shop.models import Entry

logger = logging.getLogger("shop")


class Falsy(Exception):
    def __bool__(self):
        return False


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no text")

    __repr__ = __str__


ERRORS = {
    "Falsy": Falsy,
    "ValueError": ValueError,
    "SystemExit": lambda: SystemExit(0),
    "KeyboardInterrupt": KeyboardInterrupt,
    "GeneratorExit": GeneratorExit,
    "CancelledError": asyncio.CancelledError,
    "StopIteration": StopIteration,
    "Unprintable": Unprintable,
    "OSError": lambda: OSError("\0 \udcff 😀 %s {0}" + "é" * 3_000_000),
}


@task(max_attempts=1)
def throw(name):
    raise ERRORS[name]()


@task(max_attempts=1)
async def athrow(name):
    raise ERRORS[name]()


@task(takes_context=True)
def succeed_at_third_attempt(context):
    board.note(f"keys-{context.job_id}", context.key)
    if context.attempt < 3:
        raise ConnectionError("not yet")


@task(max_attempts=1)
def snooze():
    raise queueops.Snooze(600)


@task
def return_a_set():
    return {1}


@task
async def raise_in_a_task_group(name):
    async def child():
        raise getattr(queueops, name)

    async with asyncio.TaskGroup() as group:
        group.create_task(child())


@task(max_attempts=1)
async def cancel_itself():
    asyncio.current_task().cancel()


@task(takes_context=True, max_attempts=1)
def report_unpicklable_progress(context):
    class Count(int):
        pass

    context.progress(Count(1), Count(2))


# Handlers that wait at a gate


@task(takes_context=True)
def wait(context, gate="go"):
    board.note("started", os.getpid())
    board.wait_at(gate, context.sleep)
    return f"passed {gate} at attempt {context.attempt}"


@task
async def await_gate(gate="go"):
    board.note("started", os.getpid())
    while not board.is_open(gate):
        await asyncio.sleep(0.03)


@task
def ignore_aborts(gate="go"):
    board.note("started", os.getpid())
    board.wait_at(gate)
    return "finished regardless"


@task(takes_context=True)
def return_when_aborted(context):
    board.note("started", os.getpid())
    while not context.aborted:
        time.sleep(0.03)
    return "half done"


@task
def hold_the_gil():
    board.note("started", os.getpid())
    ctypes.PyDLL(None).system(b'until [ -e "$QUEUEOPS_TEST_BOARD/go.gate" ]; do sleep 0.1; done')


@task(takes_context=True, max_running=2)
def two_at_a_time(context):
    board.note("limited", +1)
    board.wait_at("go", context.sleep)
    time.sleep(0.02)
    board.note("limited", -1)


@task(takes_context=True)
def report_progress_then_take_a_step(context):
    """It does not listen for aborts."""
    board.note("started", os.getpid())
    while not board.is_open("go"):
        context.progress(time.time(), None)
        logger.info("still at it")
        board.note("progress")
        time.sleep(0.05)
    board.note("stepping")
    context.once("step", int)


@task(takes_context=True, timeout=1, max_attempts=1)
def shout(context):
    board.note("shouting", os.getpid())
    while True:
        logger.warning("x" * 1000)


@task(takes_context=True)
def start_a_program(context):
    if context.attempt == 1:
        board.note("programs", subprocess.Popen(["sleep", "120"]).pid)
        board.wait_at("never")


# Handlers that run out of time, or take their process with them


@task(takes_context=True, timeout=0.2, max_attempts=2)
def overrun(context):
    context.sleep(600)


@task(timeout=0.2, max_attempts=1)
async def aoverrun():
    await asyncio.sleep(600)


@task(takes_context=True, timeout=0.5, on_crash="quarantine")
def fail_then_overrun_carefully(context):
    if context.attempt == 1:
        raise ConnectionError("an ordinary error")
    context.sleep(600)


@task(timeout=0.5, max_attempts=1)
def swallow_everything():
    board.note("programs", subprocess.Popen(["sleep", "120"]).pid)
    while True:
        with contextlib.suppress(BaseException):
            time.sleep(1)


@task(takes_context=True, max_attempts=3)
def die(context, how):
    if context.attempt < 3:
        board.wait_for("started", context.attempt)  # So that the neighbour goes down with it.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os._exit(3) if how == "exit" else os.kill(os.getpid(), signal.Signals[how])
    time.sleep(60)


hoard = []


@task
def leak(megabytes):
    hoard.append(b"x" * megabytes * 2**20)
    return os.getpid()


# Handlers that leave things behind, and report on themselves


@task
def make_a_mess():
    translation.activate("de")
    timezone.activate("Asia/Tokyo")
    transaction.atomic().__enter__()
    Entry.objects.create(text="never committed")


@task
def look_around():
    Entry.objects.create(text="committed")
    return [translation.get_language(), timezone.get_current_timezone_name(), connection.in_atomic_block]


@task(takes_context=True)
def talk(context, word, lines=3):
    for line in range(lines):
        logger.info("%s %s", word, line)
        time.sleep(0.01 if lines < 10 else 0)
    context.progress(1, 4, note=word)
    board.wait_at("go", context.sleep)


@task
async def atalk(word):
    for line in range(3):
        logger.info("%s %s", word, line)
        await asyncio.sleep(0.01)
