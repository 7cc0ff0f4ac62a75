"""Run the chores on three threads. A thread's chores take turns step by step, so a long one holds up no other."""

import functools
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum, auto
from queue import Empty, SimpleQueue
from typing import NamedTuple

from django.db import Error

from queueops.worker.connection import Connection
from queueops.worker.dispatch.wakeups import Wakeups
from queueops.worker.leadership import Leadership
from queueops.worker.stop import Stop

_WAIT_FOR_CONNECTION = 0.25  # seconds, after which a thread opens one of its own
_FINISH_WITHIN = 1.0  # seconds
_DONE = object()


class Lane(StrEnum):
    """A thread of chores. They are grouped by what can keep a step waiting."""

    PROMPT = auto()  # nothing: its steps wait for no lock on a job
    PROJECT = auto()  # the project's own code
    SLOW = auto()  # locks, and long reads


class Chore(NamedTuple):
    """``steps`` does one round. It yields after each short step, and yields true if that may have made a job ready."""

    lane: Lane
    steps: Callable[[], Iterator[object]]
    every: float  # seconds
    while_stopping: bool = False
    also_when: Callable[[], bool] = lambda: False  # A worker that does not lead does it only then.


class Rest(NamedTuple):
    """A chore yields this to wait for something outside the database."""

    seconds: float


class Unable:
    """A chore yields this when it has left something undone that a worker on another machine may be able to do."""


@dataclass
class _Progress:
    """How far one chore has come. The times are on the monotonic clock."""

    chore: Chore
    round: Iterator[object] | None = None  # while one is under way
    began: float = 0  # when that round began, or else the last
    next_step_at: float = 0
    done_up_to: float = 0  # when the last round began that has come to its end


class Maintenance:
    """Runs the chores. Any thread may call the public methods.

    The chores' threads share one connection for as long as none of them is slow.
    """

    def __init__(self, chores: list[Chore], leadership: Leadership, stop: Stop, wakeups: Wakeups) -> None:
        self._chores = [_Progress(chore) for chore in chores]
        self._leadership = leadership
        self._stop = stop
        self._wakeups = wakeups
        self._idle_connection: SimpleQueue[Connection] = SimpleQueue()
        self._idle_connection.put(Connection())
        self._changed = threading.Condition()
        self._finished = False
        self._hurried_at = 0.0
        self._threads: list[threading.Thread] = []
        leadership.on_new_duty = self.hurry

    def start(self) -> None:
        for lane in Lane:
            chores = [each for each in self._chores if each.chore.lane is lane]
            self._threads.append(self._stop.start_thread(f"{lane}-chores", functools.partial(self._run, chores)))

    @property
    def done_up_to(self) -> float:
        """Every chore has had a whole round since this moment, on the monotonic clock. 0 until they all have."""
        return min(each.done_up_to for each in self._chores)

    def hurry(self) -> None:
        """Have every chore start a round now."""
        with self._changed:
            self._hurried_at = time.monotonic()
            self._changed.notify_all()

    def finish(self) -> None:
        """Stop the threads and close their connection.

        A step that waits for somebody's lock is left behind: its transaction ends with the process.
        """
        with self._changed:
            self._finished = True
            self._changed.notify_all()
        deadline = time.monotonic() + _FINISH_WITHIN
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        while not self._idle_connection.empty():
            self._idle_connection.get().close()

    def _run(self, chores: list[_Progress]) -> None:
        while (progress := self._wait_for_turn(chores)) is not None:
            if progress.round is None:
                progress.began = time.monotonic()
                progress.round = progress.chore.steps() if self._is_ours(progress.chore) else None
            if not self._step(progress):
                self._end_round(progress)

    def _wait_for_turn(self, chores: list[_Progress]) -> _Progress | None:
        """The chore that has been due for longest. None once the worker has finished."""
        with self._changed:
            while not self._finished:
                first = min(chores, key=self._due_at)
                left = self._due_at(first) - time.monotonic()
                if left <= 0:
                    return first
                self._changed.wait(left)
        return None

    def _due_at(self, progress: _Progress) -> float:
        is_hurried = progress.round is None and self._hurried_at > progress.began
        return -math.inf if is_hurried else progress.next_step_at

    def _is_ours(self, chore: Chore) -> bool:
        return self._leadership.leads or chore.also_when()

    def _step(self, progress: _Progress) -> bool:
        """Run the next step of the chore's round. Returns whether the round goes on.

        A round that is under way is finished even if another worker has become the leader.
        """
        if progress.round is None or (self._stop.requested and not progress.chore.while_stopping):
            return False
        try:
            with self._leadership.doing_a_step(), self._connection():
                began = time.monotonic()
                result = next(progress.round, _DONE)
        except Error:  # The connection has logged it, and the next round tries again.
            self._leadership.step_aside()
            return False
        if result is _DONE:
            return False
        now = time.monotonic()
        if isinstance(result, Rest):
            progress.next_step_at = now + result.seconds
            return True
        if isinstance(result, Unable):
            self._leadership.step_aside()
        elif result:
            self._wakeups.ring(work=True)
        # The chore rests as long as the step took: other writers need their turn.
        took = now - began
        progress.next_step_at = now + took
        return True

    def _end_round(self, progress: _Progress) -> None:
        dispatcher_waits = self.done_up_to <= self._hurried_at
        progress.round = None
        progress.done_up_to = progress.began
        progress.next_step_at = progress.began + progress.chore.every
        if dispatcher_waits:
            self._wakeups.ring(work=True)
        if not self._leadership.leads:
            self._close_idle_connection()

    @contextmanager
    def _connection(self) -> Iterator[None]:
        try:
            connection = self._idle_connection.get(timeout=_WAIT_FOR_CONNECTION)
        except Empty:
            connection = Connection()
        try:
            connection.bind()
            with connection.working():
                yield
        finally:
            self._put_back(connection)

    def _put_back(self, connection: Connection) -> None:
        if self._idle_connection.empty() and not self._finished:
            self._idle_connection.put(connection)
        else:
            connection.close()

    def _close_idle_connection(self) -> None:
        """Close the shared connection if no thread has it. It opens again when it is next used."""
        with suppress(Empty):
            connection = self._idle_connection.get_nowait()
            connection.close()
            self._put_back(connection)
