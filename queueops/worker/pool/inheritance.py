"""What a fork of this process would inherit, and must not share with another."""

import gc
import logging
import os
import random
import stat
import sys
import tempfile
import threading
import weakref
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil


class Inheritance:
    def __init__(self, own_descriptors: Collection[int]) -> None:
        """The ``own_descriptors`` are queueops's, and of no use to a fork."""
        gc.unfreeze()  # or the objects that were frozen would not be listed
        gc.collect()
        objects = gc.get_objects()
        kinds = set(map(type, objects))

        def all_of(module: str, name: str) -> list[Any]:
            # By the type alone, because isinstance would make Django's lazy objects load.
            base = getattr(sys.modules.get(module), name, None)
            matching = {kind for kind in kinds if base and issubclass(kind, base)}
            return [each for each in objects if type(each) in matching] if matching else []

        self._log_handlers: list[logging.StreamHandler[Any]] = all_of("logging", "StreamHandler")
        self._finalizers: list[weakref.finalize[..., Any]] = all_of("weakref", "finalize")
        self._generators = all_of("random", "Random")
        self._generators += all_of("numpy.random", "BitGenerator") + all_of("numpy.random", "SeedSequence")
        self.descriptors_to_close = {*own_descriptors, *filter(_is_from_the_launcher, _descriptors())}

    def obstacle(self) -> str | None:
        """Why this process cannot be forked, if it cannot."""
        for thread in threading.enumerate():
            if thread is not threading.main_thread():
                return f"the project has started a thread, {thread.name!r}"
        for descriptor in sorted(_descriptors() - self.descriptors_to_close - self._log_descriptors()):
            if what := _opened_as(descriptor):
                return f"{what} is open, as descriptor {descriptor}"
        if " rw-s " in Path("/proc/self/maps").read_text(errors="replace"):
            return "the project has made shared memory, or a lock of multiprocessing"
        # Nothing tells a generator that must differ between processes from one that was seeded so that it does not.
        reseeded = set(map(id, _generators_that_forks_reseed()))
        for generator in self._generators:
            if id(generator) not in reseeded and not isinstance(generator, random.SystemRandom):
                return f"the project has made a random generator, of class {type(generator).__name__}"
        return None

    def make_own(self) -> None:
        """Call it in each fork."""
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed()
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


def _generators_that_forks_reseed() -> list[object]:
    """Those behind the functions of ``random``, ``tempfile`` and ``numpy.random``."""
    found = [getattr(random.random, "__self__", None)]
    found.append(getattr(getattr(tempfile, "_name_sequence", None), "_rng", None))
    with suppress(KeyError, AttributeError):
        numpy_generator = sys.modules["numpy.random"].get_bit_generator()
        found += [numpy_generator, numpy_generator.seed_seq]
    return found


def _descriptors() -> set[int]:
    """Other than the standard streams."""
    return set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2}


def _is_from_the_launcher(descriptor: int) -> bool:
    """Whether the parent has passed it on, as ``flock`` does."""
    try:
        parents = os.stat(f"/proc/{os.getppid()}/fd/{descriptor}")
        return os.get_inheritable(descriptor) and os.path.samestat(os.fstat(descriptor), parents)
    except OSError:
        return False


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
