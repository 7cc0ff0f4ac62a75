"""The work that a handler starts outside its own thread or task, and that can go on after the handler has ended.

Audit events say which job starts a thread or a program, and the event loop knows its own tasks and calls. Nothing says
who has given a call to any other pool. Such work only *may* be an attempt's, and no neighbour is killed for it.
"""

import asyncio
import functools
import multiprocessing
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from enum import StrEnum
from typing import Any

import psutil

from queueops import protocol
from queueops.context.base import current
from queueops.context.inner import InnerContext
from queueops.executor import audit_events, connections, internals
from queueops.rules.failures.endings import Ending, Outcome
from queueops.store.jobs import enqueue_guard


class Work(StrEnum):
    CALL = "a call in a pool"
    PROCESS = "a process"
    THREAD = "a thread"
    TASK = "an asyncio task"
    STEP = "a step"
    # These may be another job's.
    POOL = "a call in a thread pool"
    MULTIPROCESSING = "a process of multiprocessing"
    STRAY = "a command in the background"

    @property
    def is_certain(self) -> bool:
        return self not in (Work.POOL, Work.MULTIPROCESSING, Work.STRAY)


class Background:
    """Of one attempt."""

    def __init__(self) -> None:
        self.pool: ThreadPoolExecutor | None = None
        self.has_called = False  # anything in a pool, by way of the event loop
        self.has_run_a_program = False
        self.has_looked_around = False  # for work that may be its own
        self.orphans: list[psutil.Process] = []  # the descendants of processes that the handler has killed
        self.guarded_threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._started: list[tuple[Work, Callable[[], bool]]] = []  # each with the test of whether it is done
        self._tidy_at = 64

    def add(self, kind: Work, is_done: Callable[[], bool]) -> None:
        if len(self._started) > self._tidy_at:
            self.unfinished(())
        with self._lock:
            self._started.append((kind, is_done))
            self.has_called |= kind is Work.CALL

    def unfinished(self, kinds: Collection[Work] = tuple(Work)) -> Work | None:
        """One of these kinds of work that is still going on. Work that is certainly the attempt's comes first."""
        with self._lock:
            self._started = [(kind, is_done) for kind, is_done in self._started if not is_done()]
            self._tidy_at = 2 * len(self._started) + 64
            going_on = {kind for kind, _ in self._started}
        return next((kind for kind in Work if kind in going_on and kind in kinds), None)

    def look_around(self) -> None:
        """Add the work that is going on now, and whose owner is unknown."""
        if self.has_looked_around:
            return
        self.has_looked_around = True
        for ident in _threads_in_unknown_calls():
            self.add(Work.POOL, _has_been_idle(ident))
        for child in multiprocessing.active_children():
            self.add(Work.MULTIPROCESSING, _has_exited(child))
        if self.has_run_a_program:
            self.add(Work.STRAY, _strays_have_exited())

    def kill_orphans(self) -> None:
        """All are stopped first. A script whose command dies before it does would go on to its next line."""
        stopped: set[psutil.Process] = set()
        while self.orphans:
            orphan = self.orphans.pop(0)
            if orphan not in stopped:
                stopped.add(orphan)
                with suppress(psutil.Error):
                    orphan.suspend()
                    self.orphans += orphan.children()  # which it may have started since
        for orphan in stopped:
            with suppress(psutil.Error):
                orphan.kill()

    def close(self) -> None:
        enqueue_guard.drop_from(self.guarded_threads)
        pool, self.pool = self.pool, None
        if pool:
            pool.shutdown(wait=False)


def to_wait_for(context: InnerContext, outcome: Outcome, *, is_async: bool) -> Work | None:
    """Something that must end before the attempt can.

    A library may start a thread, a task or a helper process for good when a job first uses it. So those are waited for
    only where the handler was probably waiting for them. A call in a pool always has an end.
    """
    has_returned = outcome.ending is Ending.RETURNED
    if context.steps_under_way:
        # A handler that returns was not waiting for it, and its job is quarantined at once.
        return None if has_returned else Work.STEP
    if has_returned:
        has_called = is_async and context.background and context.background.has_called
        return _background_of(context).unfinished([Work.CALL]) if has_called else None

    background = _background_of(context)
    background.kill_orphans()  # or the next attempt would run beside the command that this one meant to stop
    if context.abort_with and outcome.ending is context.abort_with.ending:
        background.look_around()
        return background.unfinished()
    if context.gave_up_waiting:
        background.look_around()
        return background.unfinished([Work.CALL, Work.POOL, Work.PROCESS, Work.MULTIPROCESSING, Work.STRAY])
    return background.unfinished([Work.CALL, Work.POOL])


def _background_of(context: InnerContext) -> Background:
    background: Background = context.background or Background()
    context.background = background
    return background


# What the event loop starts


class _ThisThread(threading.local):
    submitting = False  # The threads and processes that a pool starts are the pool's, and not the job's.


_this_thread = _ThisThread()
_in_known_calls: set[int] = set()  # threads
_pool_of_no_job = ThreadPoolExecutor(thread_name_prefix="queueops-to-thread")


class NotingCalls(Executor):
    """Stands between the event loop and the pool that is given to ``run_in_executor``."""

    def __init__(self, pool: Executor | None) -> None:
        self._pool = pool

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        context = current.get()
        background = _background_of(context) if context else None
        pool = self._pool or _default_pool(background)
        if isinstance(pool, ThreadPoolExecutor):
            fn = _as_known_call(enqueue_guard.carried_into(fn), cleans_up=self._pool is None)
        _this_thread.submitting = True
        try:
            future = pool.submit(fn, *args, **kwargs)
        finally:
            _this_thread.submitting = False
        if background:
            background.add(Work.CALL, future.done)
        return future


def _default_pool(background: Background | None) -> ThreadPoolExecutor:
    """Each job has its own. With one pool for all, a job's slow calls would starve its neighbours'."""
    if background is None:
        return _pool_of_no_job
    background.pool = background.pool or ThreadPoolExecutor(thread_name_prefix="queueops-to-thread")
    return background.pool


def _as_known_call(function: Callable[..., Any], *, cleans_up: bool) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        _in_known_calls.add(threading.get_ident())
        try:
            return function(*args, **kwargs)
        finally:
            if cleans_up:
                connections.clean_up(keep=False)
            _in_known_calls.discard(threading.get_ident())

    return call


def add_task(context: InnerContext, task: asyncio.Task[Any]) -> None:
    _background_of(context).add(Work.TASK, task.done)


# What audit events tell of


def install() -> None:
    internals.audit_thread_starts()
    for event, note in (
        ("_thread.start_new_thread", _note_thread),
        ("_thread.start_joinable_thread", _note_thread),  # since Python 3.13
        ("subprocess.Popen", _note_program),
        ("os.kill", _note_orphans),
    ):
        audit_events.listen(event, functools.partial(_note_for_this_job, note))


def _note_for_this_job(note: Callable[[Background, tuple[Any, ...]], None], arguments: tuple[Any, ...]) -> None:
    context = current.get()
    if context and not _this_thread.submitting:
        note(_background_of(context), arguments)


def _note_thread(background: Background, arguments: tuple[Any, ...]) -> None:
    thread = getattr(arguments[0], "__self__", None)  # What a new thread runs is a method of its Thread.
    if not isinstance(thread, threading.Thread):
        return
    if internals.is_a_pool_starting_a_thread():
        background.add(Work.POOL, lambda: thread.ident not in _threads_in_unknown_calls())
        if enqueue_guard.extend_to(thread):
            background.guarded_threads.append(thread)
    elif not thread.daemon:  # which says that nobody waits for it
        background.add(Work.THREAD, lambda: thread not in threading.enumerate())


def _note_program(background: Background, arguments: tuple[Any, ...]) -> None:
    background.has_run_a_program = True
    if popen := internals.popen_being_started():
        background.add(Work.PROCESS, _has_exited(popen))


def _note_orphans(background: Background, arguments: tuple[Any, ...]) -> None:
    """Killing a shell, as ``subprocess.run(shell=True, timeout=...)`` does, leaves its command running."""
    pid, number = arguments
    if pid > 0 and number in (signal.SIGKILL, signal.SIGTERM):
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.ppid() == os.getpid():
                background.orphans += process.children(recursive=True)


def _threads_in_unknown_calls() -> set[int]:
    return internals.busy_pool_threads() - _in_known_calls


def _has_been_idle(ident: int) -> Callable[[], bool]:
    """Once a pool's thread has been idle, all calls that the pool had until then have started."""
    return lambda: ident not in _threads_in_unknown_calls()


def _strays_have_exited() -> Callable[[], bool]:
    """A stray is in the executor's process group and has lost its parent, as after a shell's ``command &``."""
    executor = psutil.Process()
    family = {executor, *executor.children(recursive=True)}
    strays = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            is_in_the_group = os.getpgid(process.pid) == executor.pid
            if is_in_the_group and process not in family and protocol.WATCHDOG not in " ".join(process.cmdline()):
                strays.append(process)
    return lambda: not any(map(_is_alive, strays))


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _has_exited(child: subprocess.Popen[Any] | multiprocessing.process.BaseProcess) -> Callable[[], bool]:
    """By its pid, because asking the object would take its exit status from whoever waits for it."""

    def is_done() -> bool:
        try:
            if child.pid is None:  # It could not be started.
                return True
            process = psutil.Process(child.pid)
            # The pid of a process that has ended may be a stranger's by now.
            return process.status() == psutil.STATUS_ZOMBIE or psutil.Process() not in process.parents()
        except (psutil.Error, ValueError):  # A Process that has been closed has no pid.
            return True

    return is_done
