"""Raise ``SoftTimeLimitExceeded`` wherever the task is, with the signal that Celery uses for it."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from celery.exceptions import SoftTimeLimitExceeded

from queueops.celery.ongoing import ongoing


@contextmanager
def after(seconds: float | None) -> Iterator[None]:
    """Only the main thread can be interrupted. In Celery, too, a pool of threads has no soft limit."""
    is_possible = hasattr(signal, "SIGUSR1") and threading.current_thread() is threading.main_thread()
    if not (seconds and is_possible):
        yield
        return

    def interrupt(*_: object) -> None:
        attempt = ongoing.get()
        if attempt and not attempt.is_ending:
            raise SoftTimeLimitExceeded

    before = signal.signal(signal.SIGUSR1, interrupt)
    timer = threading.Timer(seconds, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        signal.signal(signal.SIGUSR1, lambda *_: None)
        timer.cancel()
        timer.join()
        signal.signal(signal.SIGUSR1, before)
