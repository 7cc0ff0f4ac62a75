"""End the database sessions of an attempt that has been cut off.

MySQL does not notice that a client has gone while it works on a statement. That statement could commit after the
next attempt's own. So each session of an attempt takes a named lock, by which whoever ends the attempt finds it.

PostgreSQL notices, unless the client is only frozen. There, the transaction of each atomic chunk takes such a lock.
"""

from collections.abc import Collection
from contextlib import suppress

from django.db import DatabaseError, ProgrammingError, transaction

from queueops.store.records import ClaimId
from queueops.store.vendors.base import Vendor

_MOST_SESSIONS = 32  # of one attempt at once


def tagging(claim_id: ClaimId) -> str:
    """The statement with which a new session takes the first of its attempt's locks that is free."""
    return "SELECT " + " OR ".join(f"GET_LOCK('{name}', 0)" for name in _lock_names(claim_id))


def end(tx: Vendor, claim_ids: Collection[ClaimId]) -> None:
    if tx.connection.vendor != "mysql" or not claim_ids:
        return
    for session in _sessions(tx, claim_ids):
        with suppress(DatabaseError):  # The session has just ended, or belongs to another user.
            tx.execute(f"KILL {session}")


def _sessions(tx: Vendor, claim_ids: Collection[ClaimId]) -> list[int]:
    holders = ", ".join(f"IS_USED_LOCK('{name}')" for claim_id in claim_ids for name in _lock_names(claim_id))
    try:
        [(found,)] = tx.fetch(f"SELECT CONCAT_WS(' ', {holders})")
    except DatabaseError as error:
        if tx.is_hang_up(error):
            raise
        return []  # A cluster or a proxy may have no named locks.
    return [int(session) for session in found.split()]


def _lock_names(claim_id: ClaimId) -> list[str]:
    job_id, token = claim_id  # The jobs of one claim share their token.
    return [f"queueops:{job_id}:{token}:{number}" for number in range(_MOST_SESSIONS)]


def tag_transaction(tx: Vendor, tag: int) -> None:
    if tx.connection.vendor == "postgresql":
        tx.fetch("SELECT pg_advisory_xact_lock_shared(%s::bigint)", [tag])


def end_tagged_transactions(tx: Vendor, tag: int) -> None:
    if tx.connection.vendor != "postgresql":
        return
    sql = (
        "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1 "
        "AND classid::bigint = %s AND objid::bigint = %s AND pid != pg_backend_pid() "
        "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    )
    with suppress(ProgrammingError), transaction.atomic(tx.connection.alias):  # The session may be another user's.
        tx.fetch(sql, divmod(tag, 2**32))
