"""The database connections of a handler's thread."""

import logging
import os
import threading
from contextlib import suppress
from typing import Any

from django.db import connections
from django.db.backends.signals import connection_created

from queueops.store import db

logger = logging.getLogger("queueops.executor")


class _ThisThread(threading.local):
    has_connected = False


_this_thread = _ThisThread()
connection_created.connect(lambda **_: setattr(_this_thread, "has_connected", True), weak=False)


def clean_up(*, keep: bool = True) -> None:
    """Leave the thread as the end of a request would, and with no transaction open."""
    if not _this_thread.has_connected:  # asking Django would cost more than a quick handler does
        return
    for connection in connections.all(initialized_only=True):
        if connection.connection is None and not connection.in_atomic_block:
            continue
        connection.queries_log.clear()
        left_open = _in_transaction(connection)
        if left_open:
            logger.warning("The handler left a transaction open on %r. It was rolled back.", connection.alias)
        with suppress(Exception):  # a connection that cannot even be closed is dropped all the same
            if keep and not left_open:
                connection.connection.rollback()  # in case of a BEGIN behind Django's back
                connection.close_if_unusable_or_obsolete()
                continue
        with suppress(Exception):
            connection.close()
        del connections[connection.alias]


def holds_the_queues_file() -> bool:
    """Whether this thread has a transaction open on the queue's SQLite file, under whichever alias."""
    queue = connections[db.alias()]
    return queue.vendor == "sqlite" and any(
        other.vendor == "sqlite" and _in_transaction(other) and _file(other) == _file(queue)
        for other in connections.all(initialized_only=True)
    )


def _in_transaction(connection: Any) -> bool:
    driver = connection.connection
    by_hand = driver is not None and (not connection.autocommit or getattr(driver, "in_transaction", False))
    return bool(connection.in_atomic_block or by_hand)


def _file(connection: Any) -> str:
    return os.path.realpath(str(connection.settings_dict["NAME"]))
