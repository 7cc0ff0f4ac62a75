"""What a fork of this process would inherit, and must not share with another."""

import gc
import logging
import os
import random
import stat
import sys
import threading
import weakref
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import psutil


class Inheritance:
    def __init__(self) -> None:
        # By the type alone. isinstance would make Django's lazy objects load.
        objects = gc.get_objects()
        kinds = set(map(type, objects))

        def all_of(module: str, name: str) -> list[Any]:
            base = getattr(sys.modules.get(module), name, None)
            matching = {kind for kind in kinds if base and issubclass(kind, base)}
            return [each for each in objects if type(each) in matching] if matching else []

        self._log_handlers: list[logging.StreamHandler[Any]] = all_of("logging", "StreamHandler")
        self._finalizers: list[weakref.finalize[..., Any]] = all_of("weakref", "finalize")
        self._generators: list[random.Random] = all_of("random", "Random")
        self._numpy_generators = all_of("numpy.random", "BitGenerator")
        self._has_process_lock = bool(all_of("multiprocessing.synchronize", "SemLock"))

    def obstacle(self, own_descriptors: Collection[int]) -> str | None:
        """Why this process cannot be forked, if it cannot. A fork closes the ``own_descriptors``."""
        for thread in threading.enumerate():
            if thread is not threading.main_thread():
                return f"the project has started a thread, {thread.name!r}"
        if self._has_process_lock:
            return "the project has made a lock of multiprocessing"
        harmless = {0, 1, 2, *own_descriptors, *self._log_descriptors()}
        for descriptor in sorted(set(map(int, os.listdir("/proc/self/fd"))) - harmless):
            if what := _opened_as(descriptor):
                return f"the project holds {what} open"
        return None

    def make_own(self) -> None:
        """Call it in each fork."""
        for generator in self._generators:
            generator.seed()
        for numpy_generator in self._numpy_generators:
            numpy_generator.state = type(numpy_generator)().state
        for finalizer in self._finalizers:
            finalizer.atexit = False  # Or the first fork to exit would delete a temporary directory that all use.

    def _log_descriptors(self) -> set[int]:
        descriptors = set()
        for handler in self._log_handlers:
            with suppress(AttributeError, OSError, ValueError):  # It has no file, or has not opened it yet.
                descriptors.add(handler.stream.fileno())
        return descriptors


def has_native_threads() -> bool:
    """Ask just after a fork. A library that is prepared for one, as numpy's BLAS is, has ended its threads for it."""
    return psutil.Process().num_threads() > 1


def _opened_as(descriptor: int) -> str | None:
    """What the descriptor is, if two processes could disturb each other through it."""
    try:
        mode = os.fstat(descriptor).st_mode
    except OSError:  # It was the listing's own.
        return None
    if stat.S_ISCHR(mode):  # such as /dev/urandom
        return None
    if stat.S_ISSOCK(mode):
        return "a socket"
    if stat.S_ISFIFO(mode):
        return "a pipe"
    return os.readlink(f"/proc/self/fd/{descriptor}")
