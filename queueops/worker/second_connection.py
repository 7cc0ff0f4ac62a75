"""A second connection in a thread of its own, open only while a worker settles large batches."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue

from django.db import Error

from queueops.worker.connection import Connection

_CLOSE_AFTER = 1.0  # seconds without work
_REOPEN_AFTER = 5.0


class SecondConnection:
    def __init__(self) -> None:
        self.line = Connection()
        self._errands: SimpleQueue[tuple[Callable[[], object], Future[None]]] = SimpleQueue()
        self._lock = threading.Lock()
        self._open = False
        self._thread: threading.Thread | None = None
        self._open_after = 0.0

    def offer(self, errand: Callable[[], object]) -> Future[None] | None:
        """Start the errand if the connection is open. If not, it is the caller's to do, and the connection opens."""
        with self._lock:
            if self._open:
                done: Future[None] = Future()
                self._errands.put((errand, done))
                return done
        if time.monotonic() >= self._open_after and not (self._thread and self._thread.is_alive()):
            self._open_after = time.monotonic() + _REOPEN_AFTER
            self._thread = threading.Thread(target=self._serve, name="queueops-sideline", daemon=True)
            self._thread.start()
        return None

    def _serve(self) -> None:
        self.line.install()
        with suppress(Error):  # the server may have no connection to spare, and the worker does without
            self.line.busy_since = time.monotonic()
            self.line.connect()
            self._open = True
        while self._open:
            self.line.busy_since = None
            try:
                self._run(*self._errands.get(timeout=_CLOSE_AFTER))
            except Empty:
                with self._lock:
                    self._open = not self._errands.empty()
        self.line.close()

    def _run(self, errand: Callable[[], object], done: Future[None]) -> None:
        self.line.busy_since = time.monotonic()
        try:
            errand()
        except BaseException as error:
            self._open = False
            done.set_exception(error)
        else:
            done.set_result(None)
