"""A worker's own connections to the database: short timeouts, outside any pool, and opened again after trouble."""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakSet

from django.db import Error, connections

from queueops.store import db
from queueops.store.vendors.base import Vendor, stall_timeout
from queueops.worker.log import logger

_all: WeakSet["Connection"] = WeakSet()
_all_lock = threading.Lock()


class Connection:
    """A connection of the worker's own, which one thread uses at a time."""

    def __init__(self, *, listens: bool = False) -> None:
        usual: Any = connections[db.alias()]
        settings = usual.settings_dict | {"AUTOCOMMIT": True, "CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": False}
        settings["OPTIONS"] = db.vendor().dedicated_options(settings["OPTIONS"])
        self._django = type(usual)(settings, usual.alias)
        self._django.queueops_dedicated = True
        self._django.make_debug_cursor = self._django.make_cursor  # DEBUG would keep thousands of payloads
        self._django._connection_pools = {}  # Django keeps PostgreSQL pools on the class, by alias
        self._django.inc_thread_sharing()
        self._listens = listens
        self._socket: socket.socket | None = None
        self._busy_since: float | None = None
        self._failures = 0
        self.is_open = False
        self.retry_in = 0.0  # seconds to wait after an error
        with _all_lock:
            _all.add(self)

    def bind(self) -> None:
        """Make this the connection that the store uses in the calling thread."""
        connections[self._django.alias] = self._django

    @contextmanager
    def working(self) -> Iterator[None]:
        """Do one short piece of work, connecting first if need be. An error is logged, and passed on."""
        self._busy_since = time.monotonic()
        try:
            if not self.is_open:
                self.connect()
            yield
        except Error as error:
            self._failed(error)
            raise
        finally:
            self._busy_since = None
        if self._failures:
            logger.info("The database answers again.")
            self._failures = 0

    def connect(self) -> None:
        self._django.ensure_connection()
        self.vendor: Vendor = db.vendor()
        descriptor = self.vendor.socket()
        if descriptor is not None:
            self._socket = socket.socket(fileno=os.dup(descriptor))
        self.vendor.prepare_session()
        if self._listens:
            self.vendor.listen()
        self.is_open = True

    def close(self) -> None:
        self.is_open = False
        with suppress(Error):
            self._django.close()
        if self._socket:
            self._socket.close()

    def revive(self) -> None:
        """Connect again if MySQL has ended the session, as it does when one of ours stands idle for a few seconds."""
        if self._django.vendor == "mysql" and not self._django.is_usable():
            self.close()
            self.connect()

    def _failed(self, error: Error) -> None:
        said = " ".join(str(error).split())[:300]
        if self.is_open and self.vendor.is_busy(error):
            logger.info("The database is busy: %s", said)
            self.retry_in = 0
            return
        self.close()
        self._failures += 1
        if self._failures.bit_count() == 1:  # at each power of two, so ever more rarely
            logger.warning("Database trouble; outcomes are kept until it is over: %s", said)
        backoff = 0.02 * 2.0 ** min(self._failures, 10)
        self.retry_in = min(backoff, 1, stall_timeout() / 8)

    def cut_if_hung(self) -> None:
        since = self._busy_since
        if self._socket and since and time.monotonic() - since > stall_timeout():
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)


@contextmanager
def waiting_elsewhere() -> Iterator[None]:
    """Inside a piece of work, wait for something other than the database, without that counting as a hang."""
    with _all_lock:
        busy = [each for each in _all if each._django is connections[db.alias()] and each._busy_since]
    for connection in busy:
        connection._busy_since = None
    try:
        yield
    finally:
        for connection in busy:
            connection._busy_since = time.monotonic()
            connection.revive()


def cut_hung_connections() -> None:
    """Make each statement fail that would otherwise wait for ever on a half-open connection. Any thread may call it."""
    with _all_lock:
        for connection in _all:
            connection.cut_if_hung()
