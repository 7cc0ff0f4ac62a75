"""The work that a handler starts outside its own thread or task, and that can go on after the handler has ended.

Python keeps no record of who started a thread or a process, so ``install`` wraps the few places that start one.
"""

import asyncio
import functools
import multiprocessing.process
import os
import subprocess
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from enum import StrEnum
from typing import Any

import psutil

from queueops.context.base import current
from queueops.context.inner import InnerContext
from queueops.executor import connections
from queueops.rules.failures.endings import Ending, Outcome
from queueops.store.jobs import enqueue_guard

_GAVE_UP_WAITING = ("builtins.TimeoutError", "subprocess.TimeoutExpired")


class Work(StrEnum):
    CALL = "a call in a pool"
    PROCESS = "a process"
    THREAD = "a thread"
    TASK = "an asyncio task"
    STEP = "a step"


class Background:
    """Of one attempt."""

    def __init__(self) -> None:
        self.pool: ThreadPoolExecutor | None = None
        self.has_called = False  # anything in a pool
        self._lock = threading.Lock()
        self._started: list[tuple[Work, Callable[[], bool]]] = []  # each with the test of whether it is done
        self._tidy_at = 64
        self.orphans: list[psutil.Process] = []  # the descendants of processes that the handler has killed

    def add(self, kind: Work, is_done: Callable[[], bool]) -> None:
        with self._lock:
            self._started.append((kind, is_done))
            self.has_called |= kind is Work.CALL
        if len(self._started) > self._tidy_at:
            self.unfinished(())

    def unfinished(self, kinds: Collection[Work] = tuple(Work)) -> Work | None:
        with self._lock:
            self._started = [(kind, is_done) for kind, is_done in self._started if not is_done()]
            self._tidy_at = 2 * len(self._started) + 64
            return next((kind for kind, _ in self._started if kind in kinds), None)

    def kill_orphans(self) -> None:
        """All are stopped first. A script whose command dies before it does would go on to its next line."""
        stopped: set[psutil.Process] = set()
        while self.orphans:
            if (orphan := self.orphans.pop(0)) not in stopped:
                stopped.add(orphan)
                with suppress(psutil.Error):
                    orphan.suspend()
                    self.orphans += orphan.children()  # which it may have started since
        for orphan in stopped:
            with suppress(psutil.Error):
                orphan.kill()

    def close(self) -> None:
        pool, self.pool = self.pool, None
        if pool:
            pool.shutdown(wait=False)


def to_wait_for(context: InnerContext, outcome: Outcome, *, is_async: bool) -> Work | None:
    """Something that must end before the attempt can.

    A library may start a thread, a task or a helper process for good when a job first uses it. So those are waited for
    only where the handler was probably waiting for them. A call in a pool always has an end.
    """
    if context.steps_under_way:
        # A handler that returns was not waiting for it, and its job is quarantined at once.
        return None if outcome.ending is Ending.RETURNED else Work.STEP
    background: Background | None = context.background
    if background is None:
        return None
    if outcome.ending is Ending.RETURNED:
        return background.unfinished([Work.CALL]) if is_async and background.has_called else None
    background.kill_orphans()  # or the next attempt would run beside the command that this one meant to stop
    if context.abort_with and outcome.ending is context.abort_with.ending:
        return background.unfinished()
    return background.unfinished([Work.CALL, Work.PROCESS] if outcome.raised in _GAVE_UP_WAITING else [Work.CALL])


class PoolForEachJob(ThreadPoolExecutor):
    """The event loop's default executor. With one pool for all, a job's slow calls would starve its neighbours'."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        def call() -> Any:
            try:
                return fn(*args, **kwargs)
            finally:
                connections.clean_up(keep=False)

        if not (background := _of_this_job()):
            return super().submit(call)
        background.pool = background.pool or ThreadPoolExecutor(thread_name_prefix="queueops-to-thread")
        return background.pool.submit(call)


def add_task(task: asyncio.Task[Any]) -> None:
    _add(Work.TASK, task.done)


class _ThisThread(threading.local):
    submitting = False  # the threads and processes that a pool starts are the pool's, and not the job's


_this_thread = _ThisThread()


def install() -> None:
    for pool in (ThreadPoolExecutor, ProcessPoolExecutor):
        pool.submit = _noting_calls(pool.submit)  # type: ignore[method-assign]
    _after(threading.Thread, "start", _add_thread)
    _after(subprocess.Popen, "__init__", _add_process)
    _after(multiprocessing.process.BaseProcess, "start", _add_process)
    for owner in (subprocess.Popen, multiprocessing.process.BaseProcess, asyncio.subprocess.Process):
        for name in ("kill", "terminate"):
            setattr(owner, name, _noting_orphans(getattr(owner, name)))


def _noting_calls(submit: Callable[..., Future[Any]]) -> Any:
    @functools.wraps(submit)
    def submit_and_note(pool: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if isinstance(pool, ThreadPoolExecutor):
            function = enqueue_guard.carried_into(function)
        _this_thread.submitting = True
        try:
            future = submit(pool, function, *args, **kwargs)
        finally:
            _this_thread.submitting = False
        _add(Work.CALL, future.done)
        return future

    return submit_and_note


def _noting_orphans(kill: Callable[[Any], None]) -> Any:
    """Killing a shell, as ``subprocess.run(shell=True, timeout=...)`` does, leaves its command running."""

    @functools.wraps(kill)
    def note_and_kill(self: Any) -> None:
        if self.pid and (background := _of_this_job()):
            with suppress(psutil.Error):
                process = psutil.Process(self.pid)
                if process.ppid() == os.getpid():  # The pid of a process that has ended may be a stranger's by now.
                    background.orphans += process.children(recursive=True)
        kill(self)

    return note_and_kill


def _after(owner: type, name: str, note: Callable[[Any], None]) -> None:
    method = getattr(owner, name)

    @functools.wraps(method)
    def start_and_note(self: Any, /, *args: Any, **kwargs: Any) -> None:
        method(self, *args, **kwargs)
        if current.get() and not _this_thread.submitting:
            note(self)

    setattr(owner, name, start_and_note)


def _add_thread(thread: threading.Thread) -> None:
    if not thread.daemon:  # which says that nobody waits for it
        _add(Work.THREAD, lambda: not thread.is_alive())


def _add_process(started: Any) -> None:
    """By its pid, because asking the object would take its exit status from whoever waits for it."""

    def is_done() -> bool:
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.Error:
            return True

    try:
        process = psutil.Process(started.pid)
    except psutil.Error:
        return
    _add(Work.PROCESS, is_done)


def _add(kind: Work, is_done: Callable[[], bool]) -> None:
    if background := _of_this_job():
        background.add(kind, is_done)


def _of_this_job() -> Background | None:
    if not (context := current.get()):
        return None
    background: Background = context.background or Background()
    context.background = background
    return background
