"""Handlers that hold something in a local variable, and end in every way. Only a weak reference tells if it is gone."""

import asyncio
import functools
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from asgiref.sync import sync_to_async
from django_tasks import task as django_task

import queueops
from queueops.context.base import current
from queueops.exceptions import Snooze

alive = weakref.WeakKeyDictionary()


class Hoard:
    def __init__(self, way):
        gc.disable()
        alive[self] = way
        alive[current.get()] = f"the context of {way}"


class Wrapping:
    @contextmanager
    def around(self, task, context):
        yield


class Replacing:
    @contextmanager
    def around(self, task, context):
        try:
            yield
        except Exception:
            raise RuntimeError("in its place") from None


def fail(*_):
    raise ValueError("no")


def end_without_steps(way):
    match way:
        case "raise":
            fail()
        case "chain":
            try:
                fail()
            except ValueError as error:
                kept = error
            raise KeyError from kept
        case "group":
            errors = []
            try:
                fail()
            except ValueError as error:
                errors.append(error)
            raise ExceptionGroup("all", errors)
        case "pool":
            with ThreadPoolExecutor() as pool:
                future = pool.submit(fail)
                future.result()
        case "snooze":
            raise Snooze(3600)
        case "unstorable":
            return object()
    return None


WITHOUT_STEPS = ["return", "raise", "chain", "group", "pool", "snooze", "unstorable"]
WITH_STEPS = ["once", "caught once", "kept error", "check", "misuse", "bad step", "suspend", "late value"]
ONLY_ASYNC = ["task group", "side by side", "thread", "result of a task"]


@queueops.task(takes_context=True, max_attempts=2, backoff_base=0)
def plain(context, way):
    hoard = Hoard(way)
    context.hoard = hoard
    match way:
        case "once":
            context.once("step", fail)
        case "caught once":
            with suppress(ValueError):
                context.once("step", fail)
        case "kept error":
            with suppress(ValueError):
                context.checkpoint("step", fail)
            context.checkpoint("next", int)
            raise KeyError
        case "check":
            context.once("step", fail, check=fail)
        case "misuse":
            context.once("step", 1)
        case "bad step":
            context.once("step", object)
        case "suspend":
            context.receive("never")
        case "late value":
            with suppress(TimeoutError):
                context.receive("never", 0)
    return end_without_steps(way)


@queueops.task(takes_context=True, max_attempts=2, backoff_base=0)
async def awaiting(context, way):
    hoard = Hoard(way)
    context.hoard = hoard

    async def holding(awaitable):
        own = Hoard(way)
        await awaitable
        return own

    match way:
        case "once":
            await context.aonce("step", fail)
        case "caught once":
            with suppress(ValueError):
                await context.aonce("step", fail)
        case "kept error":
            with suppress(ValueError):
                await context.acheckpoint("step", fail)
            await context.acheckpoint("next", int)
            raise KeyError
        case "check":
            await context.aonce("step", fail, check=fail)
        case "misuse":
            await context.aonce("step", 1)
        case "bad step":
            await context.aonce("step", object)
        case "suspend":
            await context.areceive("never")
        case "late value":
            with suppress(TimeoutError):
                await context.areceive("never", 0)
        case "task group":
            async with asyncio.TaskGroup() as group:
                group.create_task(holding(asyncio.to_thread(fail)))
        case "side by side":
            child = report.using(queue_name="unserved").prepare()
            await asyncio.gather(holding(context.arun("a", child)), holding(context.arun("b", child)))
        case "thread":
            await sync_to_async(fail)(hoard)
        case "result of a task":
            await asyncio.create_task(holding(asyncio.sleep(0)))
    return end_without_steps(way)


@queueops.task(takes_context=True, timeout=0.2, max_attempts=1)
def slow(context, way):
    _hoard = Hoard(way)
    context.sleep(60)


@queueops.task(timeout=0.2, max_attempts=1)
async def slow_awaiting(way):
    _hoard = Hoard(way)
    await asyncio.sleep(60)


def passing_through(function):
    @functools.wraps(function)
    def call(*args):
        return function(*args)

    return call


@queueops.task(max_attempts=1)
@passing_through
async def decorated(way):
    _hoard = Hoard(way)
    return end_without_steps(way)


@queueops.task(atomic=True, max_attempts=1)
def atomic(way):
    _hoard = Hoard(way)
    return end_without_steps(way)


@django_task
def of_django(way):
    _hoard = Hoard(way)
    return end_without_steps(way)


@queueops.task
def report():
    return sorted(alive.values())
