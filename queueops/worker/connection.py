"""The coordinator's own connection to the database."""

import copy
import logging
import os
import socket
import time
from contextlib import suppress
from typing import Any

from django.db import Error, connections

from queueops.store import db
from queueops.store.vendors.base import Vendor, stall_timeout

logger = logging.getLogger("queueops.worker")


class Connection:
    """Belongs to one thread, except for ``cut_if_hung``."""

    def __init__(self) -> None:
        self.up = False
        self.busy_since: float | None = None
        self._socket: socket.socket | None = None
        self._failures = 0

    def install(self) -> None:
        """Give this thread a connection with short timeouts, outside any pool."""
        usual: Any = connections[db.alias()]
        settings = copy.copy(usual.settings_dict)
        settings |= {"OPTIONS": db.vendor().dedicated_options(settings["OPTIONS"]), "AUTOCOMMIT": True}
        self._connection = type(usual)(settings | {"CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": False}, usual.alias)
        self._connection.queueops_dedicated = True
        self._connection.make_debug_cursor = self._connection.make_cursor  # DEBUG would keep thousands of payloads
        self._connection._connection_pools = {}  # Django keeps PostgreSQL pools on the class, by alias
        connections[usual.alias] = self._connection

    def connect(self) -> None:
        self._connection.ensure_connection()
        if (descriptor := db.vendor().socket()) is not None:
            self._socket = socket.socket(fileno=os.dup(descriptor))
        db.vendor().prepare_session()
        self.vendor: Vendor = db.vendor()
        self.up = True

    def worked(self) -> None:
        if self._failures:
            logger.info("The database answers again.")
        self._failures = 0

    def failed(self, error: Error) -> float:
        """Drop the connection, unless it only waited for a lock. Returns how long to wait before trying again."""
        if self.up and self.vendor.is_busy(error):
            logger.info("The database is busy: %s", _one_line(error))
            return 0
        self.close()
        self._failures += 1
        if self._failures.bit_count() == 1:  # ever more rarely
            logger.warning("Database trouble; outcomes are kept until it is over: %s", _one_line(error))
        return min(0.02 * 2.0 ** min(self._failures, 10), 1, stall_timeout() / 8)

    def close(self) -> None:
        self.up = False
        with suppress(Error):
            self._connection.close()
        if self._socket:
            self._socket.close()

    def cut_if_hung(self) -> None:
        """Make a statement fail that would otherwise wait for ever on a half-open connection."""
        since = self.busy_since
        if self._socket and since and time.monotonic() - since > stall_timeout():
            self.busy_since = time.monotonic()
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
