"""Use the database from async code. Celery's API blocks there, as it did on Redis, where Django would refuse."""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from django.db import connections

T = TypeVar("T")


def call(function: Callable[[], T]) -> T:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(contextvars.copy_context().run, _then_disconnect, function).result()
    return function()


def _then_disconnect(function: Callable[[], T]) -> T:
    try:
        return function()
    finally:
        connections.close_all()
