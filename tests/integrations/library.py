"""A third-party app's tasks. It knows nothing of queueops, is no installed app, and has no module named `tasks`."""

import asyncio
import functools
import json
import os

try:
    from django.tasks import task
except ImportError:
    from django_tasks import task


class Outer:
    class Refused(Exception):
        pass

    @task
    def nested():
        return "nested"


@task
def add(a, b=0):
    return a + b


@task
def repeat(context):
    return context


@task(takes_context=True, priority=10)
def flaky(context, failures):
    if context.attempt <= failures:
        raise ConnectionError(f"attempt {context.attempt}")
    return [context.task_result.id, context.task_result.status, len(context.task_result.errors)]


@task(takes_context=True)
async def later(context, text):
    await asyncio.sleep(0)
    return [text, context.attempt]


@task
def explode(how):
    if how == "group":
        raise ExceptionGroup("several", [ValueError("one"), ExceptionGroup("inner", [KeyError("two")])])
    if how == "nested":
        raise Outer.Refused("first line\nValueError: second line")
    if how == "exit":
        raise SystemExit
    try:
        raise KeyError("cause")
    except KeyError:
        json.loads("{")


@task
def give(what):
    return {"bytes": b"text", "numbers": {1: (2, 3)}, "set": {1}}[what]


@task(takes_context=True)
def die_once(context):
    if context.attempt == 1:
        os._exit(9)
    return "survived"


def plain():
    return "plain"


renamed = task(plain)


def undeclared():
    return "undeclared"


def logged(func):
    @functools.wraps(func)
    def wrapper(*args, **kwargs):
        return func(*args, **kwargs)

    return wrapper


@task
@logged
async def disguised():
    return {1: b"text"}


@task
@logged
def lazy():
    yield


@task
def vast():
    return range(10**12)


first, second = task(lambda: 1), task(lambda: 2)
