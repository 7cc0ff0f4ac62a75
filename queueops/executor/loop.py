"""The event loop that an executor's async handlers share, and the watch on whoever blocks it."""

import asyncio
import contextvars
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from inspect import CO_COROUTINE
from typing import Any, NoReturn

from queueops.context.base import current
from queueops.context.inner import InnerContext
from queueops.executor import background
from queueops.rules.failures.endings import Outcome
from queueops.rules.failures.isolation import Precaution

_TICK = 0.1  # seconds between two looks at the loop
_REST = 0.02  # seconds after it has answered in time; at most so much of a block goes unseen
# In looks rather than seconds, so that a process which was frozen or starved blames nobody.
_BLOCKED_AFTER = 8  # in a row
_BLOCKED_OFTEN = 20  # in all
_WORTH_TELLING = 0.5  # seconds for which a job was held up
_NOT_ALL_TASKS = (
    "Jobs share their event loop, so asyncio.all_tasks() includes tasks that are not this job's. "
    "Cancel or await only those that it has started, as asyncio.TaskGroup does."
)


@dataclass
class _Job:
    context: InnerContext
    task: "_TaskOfAJob | None" = None  # the loop keeps only a weak reference
    blocked_for: float = 0
    times_seen_blocking: int = 0
    blocked_at: str = ""  # set once it has blocked the loop for long
    held_up_by: str = ""


class _TaskOfAJob(asyncio.Task[Any]):
    owner: InnerContext | None = None

    def cancel(self, msg: Any = None) -> bool:
        is_a_handler = self.owner is not None and self.owner.handler_task is self
        if is_a_handler and current.get() not in (None, self.owner):
            raise RuntimeError(_NOT_ALL_TASKS)
        return super().cancel(msg)


class _AroundAHandler(_TaskOfAJob):
    """The task in which queueops waits for a handler. A handler that waited for it in turn would never end."""

    def cancel(self, msg: Any = None) -> NoReturn:
        raise RuntimeError(_NOT_ALL_TASKS)

    def add_done_callback(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(_NOT_ALL_TASKS)

    def __await__(self) -> NoReturn:
        raise RuntimeError(_NOT_ALL_TASKS)


class Loop:
    def __init__(
        self, on_blocked: Callable[[InnerContext | None], None], on_withdrawn: Callable[[InnerContext], None]
    ) -> None:
        """``on_blocked`` hears who blocks it, if a job does; ``on_withdrawn`` of each job that it then cannot start."""
        self._on_blocked = on_blocked
        self._on_withdrawn = on_withdrawn
        self._jobs: dict[InnerContext, _Job] = {}
        self._unstarted: dict[InnerContext, bool] = {}  # whether each may be withdrawn; whoever pops one has it
        self._beginnings: deque[Callable[[], None]] = deque()
        self._called = False  # to take the beginnings
        self._has_jobs = threading.Event()
        self._is_blocked = False
        self._loop = asyncio.new_event_loop()
        self._loop.set_task_factory(self._new_task)
        self._submit_to = self._loop.run_in_executor
        self._loop.run_in_executor = self._run_in_executor  # type: ignore[method-assign, assignment]
        self._thread = threading.Thread(target=self._run, name="queueops-async", daemon=False)
        for thread in (self._thread, threading.Thread(target=self._watch, name="queueops-loop-watch", daemon=True)):
            contextvars.Context().run(thread.start)  # they belong to no job

    def start(
        self, context: InnerContext, run: Callable[[], Coroutine[Any, Any, None]], scope: contextvars.Context
    ) -> None:
        job = self._jobs[context] = _Job(context)
        self._unstarted[context] = context.began is None
        if not self._has_jobs.is_set():
            self._has_jobs.set()

        def begin() -> None:
            if self._unstarted.pop(context, None) is not None:
                job.task = _AroundAHandler(run(), loop=self._loop, context=scope)
                job.task.owner = context

        self._beginnings.append(begin)
        if not self._called:  # Waking the loop costs more than a quick handler does.
            self._called = True
            self._loop.call_soon_threadsafe(self._begin_all)

    def _begin_all(self) -> None:
        self._called = False
        while self._beginnings:
            self._beginnings.popleft()()

    def finish(self, context: InnerContext, outcome: Outcome) -> Outcome:
        """The outcome, with what the job did to the loop or suffered from it."""
        job = self._jobs.pop(context)
        job.task = None
        if job.blocked_at:
            return outcome._replace(precaution=Precaution.BLOCKED_LOOP).noting(
                f"It blocked the event loop for {job.blocked_for:.1f} s at {job.blocked_at}. "
                "Await that work, as with asyncio.to_thread, or declare the task with a plain def."
            )
        if context.held_up > _WORTH_TELLING:
            return outcome.noting(
                f"It was held up for {context.held_up:.1f} s: {job.held_up_by} blocked the event loop."
            )
        return outcome

    def held(self) -> set[InnerContext]:
        """The jobs that can do nothing for now."""
        return set(self._jobs.copy()) if self._is_blocked else set()

    def _run_in_executor(self, pool: Executor | None, function: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:
        return self._submit_to(background.NotingCalls(pool), function, *args)

    def _new_task(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        context = current.get()
        if context is None:
            return asyncio.Task(coroutine, loop=loop, **options)
        task = _TaskOfAJob(coroutine, loop=loop, **options)
        task.owner = context
        background.add_task(context, task)
        return task

    def _run(self) -> None:
        while True:
            with suppress(BaseException):  # a SystemExit in a task that a handler spawned escapes the loop
                self._loop.run_forever()

    def _watch(self) -> None:
        while self._has_jobs.wait():
            answered = threading.Event()
            self._loop.call_soon_threadsafe(answered.set)
            if not self._watch_until(answered):
                time.sleep(_REST)
            self._has_jobs.clear()
            if self._jobs:
                self._has_jobs.set()

    def _watch_until(self, answered: threading.Event) -> bool:
        """Returns whether the loop was slow to answer."""
        looks = 0  # in a row, at which the same job was blocking
        last_look = time.monotonic()
        blocker = None
        own = None
        while not answered.wait(_TICK):
            now = time.monotonic()
            task = asyncio.current_task(self._loop)
            owner = task.owner if isinstance(task, _TaskOfAJob) else None
            looks = looks + 1 if owner is blocker else 1
            if looks == 1:  # By the last charge, that job may have ended.
                own = self._jobs.get(owner) if owner else None
            blocker = owner
            self._charge(blocker, own, now - last_look)
            last_look = now
            self._saw_blocking(blocker, looks)
        self._is_blocked = False
        self._charge(blocker, own, time.monotonic() - last_look)
        return looks > 0

    def _saw_blocking(self, blocker: InnerContext | None, looks: int) -> None:
        job = self._jobs.get(blocker) if blocker else None
        if job:
            job.times_seen_blocking += 1
        if looks == _BLOCKED_AFTER or (job and not job.blocked_at and job.times_seen_blocking >= _BLOCKED_OFTEN):
            if job:
                job.blocked_at = self._place()
            self._on_blocked(blocker)
        if looks >= _BLOCKED_AFTER:
            self._is_blocked = True
            self._withdraw_unstarted()

    def _charge(self, blocker: InnerContext | None, own: _Job | None, seconds: float) -> None:
        """The time is the blocker's, and does not count against the timeouts of the others."""
        if not blocker:
            return
        name = f"job {blocker.claim.job_id} ({blocker.claim.task})"
        if own:
            own.blocked_for += seconds
        for job in list(self._jobs.values()):
            if job is not own and job.context.began is not None:
                job.context.held_up += seconds
                job.held_up_by = name if own else f"a task left behind by {name}"

    def _withdraw_unstarted(self) -> None:
        for context, may in list(self._unstarted.items()):
            if may and self._unstarted.pop(context, False):
                del self._jobs[context]
                self._on_withdrawn(context)

    def _place(self) -> str:
        """The line of the innermost coroutine, which is where an ``await`` is missing."""
        frames = list(traceback.walk_stack(sys._current_frames()[self._thread.ident or 0]))
        frame, line = next((each for each in frames if each[0].f_code.co_flags & CO_COROUTINE), frames[0])
        return f"{frame.f_code.co_filename}:{line}"
