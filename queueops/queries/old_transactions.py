"""What keeps PostgreSQL's vacuum from clearing the rows that jobs leave behind.

Vacuum clears nothing that was written after the *horizon*: the oldest transaction that somebody may still need to see.
A horizon is given as its age in transactions. Jobs date it, since each row has both its transaction and its time.
"""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from django.db import DatabaseError, transaction

from queueops.fields import SECOND, from_micros, to_micros
from queueops.rules.states import FINISHED, STOPPED
from queueops.store import db
from queueops.store.vendors.base import Vendor

LASTED = 60  # seconds, from which it matters
_LONGER = (300, 900, 3600, 6 * 3600, 86400)  # seconds
_MOST = 3

# Where a role may not see a session's details, its state and times are NULL, and its transaction ids are not.
# A session with no database streams to a standby. One with no user is the server's own, such as autovacuum.
_HOLDERS = """
    WITH writing AS (
        SELECT backend_xid AS id FROM pg_stat_activity UNION ALL SELECT transaction FROM pg_prepared_xacts
    )
    SELECT CASE WHEN datid IS NULL THEN 'standby' ELSE 'session' END, pid::text, usename::text, application_name,
        state, EXTRACT(EPOCH FROM xact_start), GREATEST(age(backend_xid), age(backend_xmin))
    FROM pg_stat_activity
    WHERE (datname = current_database() OR datid IS NULL) AND usesysid IS NOT NULL
        AND pid <> pg_backend_pid() AND leader_pid IS NULL
        AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
        AND (xact_start IS NOT NULL OR datid IS NULL OR NOT EXISTS (
            -- Every new snapshot reaches back to the oldest writer, who is the one to name.
            SELECT FROM writing WHERE id = backend_xmin AND id IS DISTINCT FROM backend_xid
        ))
    UNION ALL
    SELECT 'prepared', gid, owner::text, '', NULL, EXTRACT(EPOCH FROM prepared), age(transaction)
    FROM pg_prepared_xacts WHERE database = current_database()
    UNION ALL
    SELECT 'slot', slot_name::text, '', '', NULL, NULL, age(xmin) FROM pg_replication_slots
"""
_LAST_ENDED = """
    SELECT moment, age(job.xmin) FROM unnest(%s::bigint[]) moment, unnest(%s::text[]) ended, LATERAL (
        SELECT xmin FROM queueops_job WHERE state = ended AND changed_at <= moment ORDER BY changed_at DESC LIMIT 1
    ) job
"""


class HolderKind(StrEnum):
    SESSION = "session"
    PREPARED = "prepared"
    SLOT = "slot"
    STANDBY = "standby"


@dataclass(frozen=True)
class Holder:
    kind: HolderKind
    name: str  # a session's pid, or the name of a prepared transaction or a slot
    user: str
    application: str
    state: str
    began: datetime | None  # None: the server does not say
    at_least: float  # seconds for which it has held rows back


def holders(now: datetime) -> list[Holder]:
    """The oldest few that still hold back the rows of a job that ended a minute ago."""
    if db.vendor().connection.vendor != "postgresql":
        return []
    try:
        with db.read() as tx, transaction.atomic(db.alias()):  # Within one transaction, all ages count from one point.
            return _holders(tx, to_micros(now))
    except DatabaseError:  # A host may have closed these views.
        return []


def _holders(tx: Vendor, now: int) -> list[Holder]:
    sql = f"SELECT * FROM ({_HOLDERS}) holder (kind, name, who, application, state, began, horizon) WHERE horizon > 0"
    candidates = tx.fetch(f"{sql} ORDER BY horizon DESC, began, name")
    if not candidates:
        return []
    ended = _last_ended(tx, now)
    found = []
    for kind, name, user, application, state, began, horizon in candidates:
        held_for = [seconds for seconds, age in ended if age <= horizon]
        began_at = None if began is None else round(began * SECOND)
        is_young = began_at is not None and now - began_at < LASTED * SECOND
        if held_for and not is_young:
            holder = Holder(
                kind=HolderKind(kind),
                name=name,
                user=user or "",
                application=application or "",
                state=state or "",
                began=None if began_at is None else from_micros(began_at),
                at_least=max(held_for),
            )
            found.append(holder)
    return found[:_MOST]


def _last_ended(tx: Vendor, now: int) -> list[tuple[float, int]]:
    """For some spans of seconds, the transactions' ages of the last jobs that ended at least so long ago."""
    moments = [now - seconds * SECOND for seconds in (LASTED, *_LONGER)]
    states = [state.value for state in FINISHED + STOPPED]
    rows = tx.fetch(_LAST_ENDED, [moments, states])
    # The age of a row from over two billion transactions ago has wrapped around.
    return [((now - moment) / SECOND, age) for moment, age in rows if age >= 0]
