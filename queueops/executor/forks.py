"""A process that a handler forks starts as a copy of the executor. It must touch nothing of the executor's."""

import io
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from queueops.context.base import current
from queueops.executor import audit_events, connections, internals

_LONGEST_TURN = 2  # seconds


class _Turns:
    """Keeps a fork from happening while a neighbour starts a program.

    Whoever starts one waits for a pipe to close, and the forked child would hold that pipe open until it exits.
    """

    def __init__(self) -> None:
        self._forking = threading.RLock()
        self._held_back: set[int] = set()  # the threads that would start a program once the fork is over

    def before_program(self, arguments: object) -> None:
        self._held_back.add(threading.get_ident())
        has_turn = self._forking.acquire(timeout=_LONGEST_TURN)
        self._held_back.discard(threading.get_ident())
        if has_turn:
            self._forking.release()

    def before_fork(self) -> None:
        deadline = time.monotonic() + _LONGEST_TURN
        self._forking.acquire(timeout=_LONGEST_TURN)
        while internals.threads_starting_a_program() - self._held_back and time.monotonic() < deadline:
            time.sleep(0.001)

    def after_fork(self) -> None:
        with suppress(RuntimeError):  # It did not get its turn in time.
            self._forking.release()

    def in_child(self) -> None:
        self._forking = threading.RLock()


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
    turns = _Turns()
    audit_events.listen("subprocess.Popen", turns.before_program)
    os.register_at_fork(before=turns.before_fork, after_in_parent=turns.after_fork, after_in_child=turns.in_child)


def _unlock_streams() -> None:
    """A stream that a neighbour was writing to at the fork would stay locked for ever, with that text still in it."""
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    handlers = [handler for logger in loggers for handler in getattr(logger, "handlers", ())]
    for stream in (sys.stdout, sys.stderr, *(getattr(handler, "stream", None) for handler in handlers)):
        buffer = getattr(stream, "buffer", None)
        if isinstance(buffer, io.BufferedWriter):
            with suppress(ValueError, OSError):  # it is closed
                io.BufferedWriter.__init__(buffer, buffer.raw)  # which gives it a new lock, and empties it
