"""Handlers under the decorators that projects have."""

import asyncio
import functools
import logging
import os
import socket
import sys

from queueops import task

logger = logging.getLogger("shop")


def traced(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@task(takes_context=True)
@traced
async def asynchronous(context):
    await asyncio.sleep(0)
    return await context.aonce("step", lambda: "awaited")


@task(timeout=0.2, max_attempts=1)
@traced
async def too_slow():
    await asyncio.sleep(600)


@task(atomic=True)
@traced
async def atomic():
    pass


@task
@traced
def generator():
    yield


@task(max_attempts=1)
def warn_and_raise():
    logger.warning("said once")
    logging.getLogger("library").warning("said by a library")
    raise ValueError("no good")


@task
def set_up():
    return [getattr(sys, "set_up_by", None), socket.getdefaulttimeout(), os.getpid()]
