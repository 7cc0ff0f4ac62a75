"""A second connection for the dispatcher, in a thread of its own. It is open only while large batches are settled."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from queue import Empty, SimpleQueue

from django.db import Error

from queueops.store.attempts.cycle import Cycle
from queueops.worker.connection import Connection

_CLOSE_AFTER = 1.0  # seconds without work
_REOPEN_AFTER = 5.0


class SecondConnection:
    def __init__(self) -> None:
        self._work: SimpleQueue[tuple[Callable[[], Cycle], Future[Cycle]]] = SimpleQueue()
        self._lock = threading.Lock()
        self._open = False
        self._thread: threading.Thread | None = None
        self._open_after = 0.0

    def offer(self, work: Callable[[], Cycle]) -> Future[Cycle] | None:
        """Start the work if the connection is open. If not, it is the caller's to do, and the connection opens."""
        with self._lock:
            if self._open:
                done: Future[Cycle] = Future()
                self._work.put((work, done))
                return done
        if time.monotonic() >= self._open_after and not (self._thread and self._thread.is_alive()):
            self._open_after = time.monotonic() + _REOPEN_AFTER
            self._thread = threading.Thread(target=self._serve, name="queueops-second-connection", daemon=True)
            self._thread.start()
        return None

    def _serve(self) -> None:
        with closing(Connection()) as connection:
            connection.bind()
            with suppress(Error), connection.working():  # the server may have none to spare; the worker does without
                self._open = True
            while self._open:
                try:
                    self._run(connection, *self._work.get(timeout=_CLOSE_AFTER))
                except Empty:
                    with self._lock:
                        self._open = not self._work.empty()

    def _run(self, connection: Connection, work: Callable[[], Cycle], done: Future[Cycle]) -> None:
        try:
            with connection.working():
                result = work()
        except BaseException as error:
            self._open = False
            done.set_exception(error)
        else:
            done.set_result(result)
