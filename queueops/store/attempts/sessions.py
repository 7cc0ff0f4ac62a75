"""End the MySQL sessions of an attempt that has been cut off.

The server does not notice that a client has gone while it works on a statement. That statement could commit after the
next attempt's own. So each session of an attempt takes a named lock, by which whoever ends the attempt finds it.
"""

from collections.abc import Collection
from contextlib import suppress

from django.db import DatabaseError

from queueops.store.vendors.base import Vendor

_MOST_SESSIONS = 32  # of one attempt at once


def tagging(token: int) -> str:
    """The statement with which a new session takes the first of its attempt's locks that is free."""
    return "SELECT " + " OR ".join(f"GET_LOCK('{name}', 0)" for name in _lock_names(token))


def end(tx: Vendor, tokens: Collection[int]) -> None:
    if tx.connection.vendor != "mysql" or not tokens:
        return
    for session in _sessions(tx, tokens):
        with suppress(DatabaseError):  # The session has just ended, or belongs to another user.
            tx.execute(f"KILL {session}")


def _sessions(tx: Vendor, tokens: Collection[int]) -> list[int]:
    holders = ", ".join(f"IS_USED_LOCK('{name}')" for token in tokens for name in _lock_names(token))
    try:
        [(found,)] = tx.fetch(f"SELECT CONCAT_WS(' ', {holders})")
    except DatabaseError as error:
        if tx.is_hang_up(error):
            raise
        return []  # A cluster or a proxy may have no named locks.
    return [int(session) for session in found.split()]


def _lock_names(token: int) -> list[str]:
    return [f"queueops:{token}:{number}" for number in range(_MOST_SESSIONS)]
