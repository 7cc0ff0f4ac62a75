"""Run the chores, each in its own thread and on its own clock, so that none can hold up claims or another chore."""

import functools
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple

from django.db import Error

from queueops.worker.connection import Connection
from queueops.worker.stop import Stop
from queueops.worker.wakeups import Wakeups

_WAIT_FOR_CONNECTION = 0.25  # seconds, after which a chore opens one of its own
_MOST_EXTRA_CONNECTIONS = 2  # a database that is struggling needs no more of them
_FINISH_WITHIN = 1.0
_DONE = object()


class Chore(NamedTuple):
    name: str
    steps: Callable[[], Iterator[object]]
    every: float  # seconds
    while_stopping: bool = False


class Rest(NamedTuple):
    """A chore yields this to wait for something outside the database, without holding a connection."""

    seconds: float


class Maintenance:
    """Any thread may call its public methods. The chores share one connection for as long as none of them is slow."""

    def __init__(self, chores: list[Chore], stop: Stop, wakeups: Wakeups) -> None:
        self._chores = chores
        self._stop = stop
        self._wakeups = wakeups
        self._idle_connection: SimpleQueue[Connection] = SimpleQueue()
        self._idle_connection.put(Connection())
        self._extra_connections = threading.Semaphore(_MOST_EXTRA_CONNECTIONS)
        self._changed = threading.Condition()
        self._finished = False
        self._hurried_at = 0.0
        self._last_began = dict.fromkeys(chores, 0.0)  # of each chore's last round that has come to its end
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        for chore in self._chores:
            self._threads.append(self._stop.start_thread(chore.name, functools.partial(self._repeat, chore)))

    @property
    def done_up_to(self) -> float:
        """Every chore has had a whole round since this moment, on the monotonic clock. 0 until they all have."""
        return min(self._last_began.values())

    def hurry(self) -> None:
        """Have every chore start a round now."""
        with self._changed:
            self._hurried_at = time.monotonic()
            self._changed.notify_all()

    def finish(self) -> None:
        """A step that waits for somebody's lock is left behind: its transaction ends with the process."""
        with self._changed:
            self._finished = True
            self._changed.notify_all()
        deadline = time.monotonic() + _FINISH_WITHIN
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        while not self._idle_connection.empty():
            self._idle_connection.get().close()

    def _repeat(self, chore: Chore) -> None:
        while not self._finished:
            began = time.monotonic()
            with suppress(Error):  # the connection has logged it, and the next round tries again
                self._round(chore)
            awaited = self.done_up_to <= self._hurried_at
            self._last_began[chore] = began
            if awaited:
                self._wakeups.ring(work=True)
            self._rest(began + chore.every - time.monotonic(), unless_hurried_since=began)

    def _round(self, chore: Chore) -> None:
        steps = chore.steps()
        while not self._finished and (chore.while_stopping or not self._stop.requested):
            with self._connection():
                began = time.monotonic()
                made_work = next(steps, _DONE)
            if made_work is _DONE:
                return
            if isinstance(made_work, Rest):
                self._rest(made_work.seconds)
                continue
            if made_work:
                self._wakeups.ring(work=True)
            self._rest(time.monotonic() - began)  # as long as the step took: other writers need their turn

    def _rest(self, seconds: float, unless_hurried_since: float = float("inf")) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._finished or self._hurried_at > unless_hurried_since, seconds)

    @contextmanager
    def _connection(self) -> Iterator[None]:
        connection = self._take_connection()
        try:
            connection.bind()
            with connection.working():
                yield
        finally:
            if self._idle_connection.empty() and not self._finished:
                self._idle_connection.put(connection)
            else:
                connection.close()
                self._extra_connections.release()

    def _take_connection(self) -> Connection:
        while True:
            with suppress(Empty):
                return self._idle_connection.get(timeout=_WAIT_FOR_CONNECTION)
            if self._extra_connections.acquire(blocking=False):
                return Connection()
