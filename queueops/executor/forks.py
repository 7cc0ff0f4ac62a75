"""A process that a handler forks starts as a copy of the executor. It must touch nothing of the executor's."""

import io
import logging
import os
import signal
import socket
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from queueops.executor import attempt, connections


def install(sock: socket.socket, our_signals: Iterable[int]) -> None:
    # In the child, Python drops what the other threads held. A driver may then say goodbye to the server, on a socket
    # that a neighbour is using. So the child keeps every connection for as long as it lives, and uses none of them.
    inherited: list[Any] = []

    def in_child() -> None:
        attempt.current.set(None)
        sock.close()
        for number in our_signals:
            signal.signal(number, signal.SIG_DFL)
        inherited.extend(connections.disown())
        _unlock_streams()

    os.register_at_fork(after_in_child=in_child)


def _unlock_streams() -> None:
    """A stream that a neighbour was writing to at the fork would stay locked for ever, with that text still in it."""
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    handlers = [handler for logger in loggers for handler in getattr(logger, "handlers", ())]
    for stream in (sys.stdout, sys.stderr, *(getattr(handler, "stream", None) for handler in handlers)):
        if isinstance(buffer := getattr(stream, "buffer", None), io.BufferedWriter):
            with suppress(ValueError, OSError):  # it is closed
                io.BufferedWriter.__init__(buffer, buffer.raw)  # which gives it a new lock, and empties it
