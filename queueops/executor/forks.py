"""A process that a handler forks starts as a copy of the executor. It must touch nothing of the executor's."""

import functools
import io
import logging
import multiprocessing.process
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from queueops.context.base import current
from queueops.executor import connections

_LONGEST_TURN = 2  # seconds


class _Turns:
    """Processes are started one at a time.

    Whoever starts one waits for a pipe to close. A neighbour that forked at that moment would hold the pipe open.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def take(self) -> None:
        self._lock.acquire(timeout=_LONGEST_TURN)

    def end(self) -> None:
        with suppress(RuntimeError):  # it did not get its turn in time, or this is the child
            self._lock.release()

    def forget(self) -> None:
        self._lock = threading.RLock()

    def around(self, start: Callable[..., None]) -> Any:
        @functools.wraps(start)
        def in_turn(*args: Any, **kwargs: Any) -> None:
            self.take()
            try:
                start(*args, **kwargs)
            finally:
                self.end()

        return in_turn


def install(sock: socket.socket | None, our_signals: Collection[int]) -> None:
    # In the child, Python drops what the other threads held. A driver may then say goodbye to the server, on a socket
    # that a neighbour is using. So the child keeps every connection for as long as it lives, and uses none of them.
    inherited: list[Any] = []

    def in_child() -> None:
        current.set(None)
        if sock:
            sock.close()
        for number in our_signals:
            signal.signal(number, signal.SIG_DFL)
        inherited.extend(connections.disown())
        _unlock_streams()

    # A signal that came before ``in_child`` would be lost, and a closing pool would wait for that child for ever.
    forking = threading.local()

    def hold_signals() -> None:
        forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, our_signals)

    def release_signals() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, forking.mask)

    os.register_at_fork(after_in_child=in_child)
    os.register_at_fork(before=hold_signals, after_in_parent=release_signals, after_in_child=release_signals)
    turns, process = _Turns(), multiprocessing.process.BaseProcess
    os.register_at_fork(before=turns.take, after_in_parent=turns.end, after_in_child=turns.forget)
    subprocess.Popen.__init__ = turns.around(subprocess.Popen.__init__)  # type: ignore[method-assign]
    process.start = turns.around(process.start)  # type: ignore[method-assign]


def _unlock_streams() -> None:
    """A stream that a neighbour was writing to at the fork would stay locked for ever, with that text still in it."""
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    handlers = [handler for logger in loggers for handler in getattr(logger, "handlers", ())]
    for stream in (sys.stdout, sys.stderr, *(getattr(handler, "stream", None) for handler in handlers)):
        if isinstance(buffer := getattr(stream, "buffer", None), io.BufferedWriter):
            with suppress(ValueError, OSError):  # it is closed
                io.BufferedWriter.__init__(buffer, buffer.raw)  # which gives it a new lock, and empties it
