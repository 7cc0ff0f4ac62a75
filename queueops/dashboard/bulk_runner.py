"""Carry bulk actions on in the web process, after the request that begins or resumes them."""

import logging
import threading
import time

from django.db import Error, connections

from queueops.store import db
from queueops.store.operator import bulk_actions
from queueops.store.upkeep import origin

REQUEST_SECONDS = 0.5
_WAITS_AFTER_ERRORS = (1, 5, 15)  # seconds

logger = logging.getLogger("queueops.dashboard")
_lock = threading.Lock()
_with_thread: set[int] = set()  # the ids of the actions that a thread of this process is doing


def carry_on(bulk_id: int) -> None:
    """Work for a moment, which is enough for a small action or a trial, and leave the rest to a thread."""
    if not _work(bulk_id, time.monotonic() + REQUEST_SECONDS):
        _in_background(bulk_id)


def _in_background(bulk_id: int) -> None:
    """The thread ends with its process. A worker then takes over."""
    with _lock:
        if bulk_id not in _with_thread:
            threading.Thread(target=_finish, args=[bulk_id], name=f"queueops-bulk-{bulk_id}", daemon=True).start()
            _with_thread.add(bulk_id)


def _finish(bulk_id: int) -> None:
    try:
        for wait in _WAITS_AFTER_ERRORS:
            try:
                _work(bulk_id, float("inf"))
                return
            except Error:
                logger.exception("Bulk action %s could not use the database", bulk_id)
                connections.close_all()
                time.sleep(wait)
    finally:
        connections.close_all()
        with _lock:
            _with_thread.discard(bulk_id)


def _work(bulk_id: int, deadline: float) -> bool:
    """Returns whether nothing is left to do here."""
    if origin.is_a_copy():  # Workers refuse it too.
        return True
    while time.monotonic() < deadline:
        if bulk_actions.advance(bulk_id) is None:
            return True
        db.breathe()
    return False
