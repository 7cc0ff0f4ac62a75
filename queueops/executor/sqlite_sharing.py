"""Keep a handler from shutting views and heartbeats out of the queue's SQLite file."""

import time
from collections.abc import Callable
from typing import Any

from queueops.store import db

_WRITES = ("BEGIN", "INSERT", "UPDATE", "DELETE")
_GAP = 0.125  # seconds; those who wait for SQLite's lock try again every 0.1 s
_BUSY_AFTER = 0.5  # seconds since a job's first write


def adopt(connection: Any) -> None:
    """Set up a new Django connection, if it is the queue's and on SQLite."""
    if connection.vendor != "sqlite" or connection.alias != db.alias():
        return
    # A half-read iterator() holds a read lock. That keeps heartbeats out, and makes the job's own next write fail.
    connection.features.can_use_chunked_reads = False
    connection.execute_wrappers.append(_GapsBetweenWrites())


class _GapsBetweenWrites:
    """SQLite does not queue its writers. They sleep and try again, and can miss a busy writer's short gaps for ever.

    So a job that goes on writing leaves a longer gap before its first write in each second. The wall clock makes the
    gaps of several such jobs fall together.
    """

    def __init__(self) -> None:
        self._driver = None  # Each job connects afresh.
        self._first_write = 0.0
        self._last_write = 0.0

    def __call__(self, execute: Callable[..., Any], sql: str, params: Any, many: bool, context: dict[str, Any]) -> Any:
        driver = context["connection"].connection
        if not driver.in_transaction and sql.lstrip()[:6].upper().startswith(_WRITES):
            self._before_a_write(driver)
        return execute(sql, params, many, context)

    def _before_a_write(self, driver: Any) -> None:
        now = time.time()
        if driver is not self._driver:
            self._driver = driver
            self._first_write = now
        if now - self._first_write > _BUSY_AFTER and int(now) != int(self._last_write):
            time.sleep(_GAP)
        self._last_write = time.time()
