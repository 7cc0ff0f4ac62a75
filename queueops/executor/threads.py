"""The threads that run sync handlers."""

import contextvars
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable
from queue import SimpleQueue
from typing import Generic, NoReturn, TypeVar

T = TypeVar("T")

_SIGNALS = [number for number in signal.Signals if number < 32]  # without the real-time ones


class Threads(Generic[T]):
    """Starts every item at once, on as few threads as that takes.

    Waking a thread for each item would cost more than a quick handler does. Instead one spare is called whenever
    work is left. It gets the GIL as soon as the running handler waits for anything, and then calls the next.
    """

    def __init__(self, run: Callable[[T], None]) -> None:
        self._run = run
        self._work: deque[T] = deque()
        self._lock = threading.Lock()
        self._asleep: list[threading.Lock] = []
        self._spare_called = False

    def submit(self, items: Iterable[T]) -> None:
        with self._lock:
            self._work.extend(items)
            self._call_spare()

    def _call_spare(self) -> None:
        if self._work and not self._spare_called:
            self._spare_called = True
            if self._asleep:
                self._asleep.pop().release()
            else:
                # Not a daemon, or every thread that a handler starts would be one too.
                threading.Thread(target=self._serve, name="queueops-handler", daemon=False).start()

    def _serve(self) -> None:
        bell = threading.Lock()
        while bell.acquire():
            with self._lock:
                self._spare_called = False
            while (item := self._take(bell)) is not None:
                # In an empty context, so that no language, time zone or URLconf carries over from the last job.
                contextvars.Context().run(self._run, item)

    def _take(self, bell: threading.Lock) -> T | None:
        with self._lock:
            if not self._work:
                self._asleep.append(bell)
                return None
            item = self._work.popleft()
            self._call_spare()
            return item


class MainThread(Generic[T]):
    """Runs items one at a time in the thread that calls ``serve``, where a handler may set signal handlers."""

    def __init__(self, run: Callable[[T], None]) -> None:
        self._run = run
        self._work: SimpleQueue[T] = SimpleQueue()

    def submit(self, items: Iterable[T]) -> None:
        for item in items:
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
