"""The threads that run sync handlers."""

import contextvars
import signal
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Generic, NoReturn, TypeVar

T = TypeVar("T")

_SIGNALS = [number for number in signal.Signals if number < 32]  # without the real-time ones


class Threads(Generic[T]):
    """Runs items in up to ``most`` threads, which start as they are needed.

    It is no ``ThreadPoolExecutor``, because before Python 3.13 a process that is forked from one of those exits with 1.
    """

    def __init__(self, run: Callable[[T], None], most: int) -> None:
        self._run = run
        self._most = most
        self._work: SimpleQueue[T] = SimpleQueue()
        self._lock = threading.Lock()
        self._threads = 0
        self._unfinished = 0

    def submit(self, item: T) -> None:
        with self._lock:
            self._unfinished += 1
            needs_a_thread = self._threads < min(self._unfinished, self._most)
            if needs_a_thread:
                self._threads += 1
        self._work.put(item)
        if needs_a_thread:
            # Not a daemon, or every thread that a handler starts would be one too.
            thread = threading.Thread(target=self._serve, name="queueops-handler", daemon=False)
            contextvars.Context().run(thread.start)  # It belongs to no job.

    def _serve(self) -> NoReturn:
        while True:
            # In an empty context, so that no language, time zone or URLconf carries over from the last job.
            contextvars.Context().run(self._run, self._work.get())
            with self._lock:
                self._unfinished -= 1


class MainThread(Generic[T]):
    """Runs items one at a time in the thread that calls ``serve``, where a handler may set signal handlers."""

    def __init__(self, run: Callable[[T], None]) -> None:
        self._run = run
        self._work: SimpleQueue[T] = SimpleQueue()

    def submit(self, item: T) -> None:
        self._work.put(item)

    def serve(self) -> NoReturn:
        restore_signals = usual_signals()
        while True:
            contextvars.Context().run(self._run, self._work.get())
            restore_signals()


def usual_signals() -> Callable[[], None]:
    """A function that stops the timers, and puts the signal handlers back as they are now."""
    usual = {number: signal.getsignal(number) for number in _SIGNALS}

    def restore() -> None:
        for timer in (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF):
            signal.setitimer(timer, 0)
        for number, handler in usual.items():
            if handler is not None and signal.getsignal(number) is not handler:
                signal.signal(number, handler)

    return restore
