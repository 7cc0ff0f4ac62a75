"""Find, lock, pause and resume a schedule, be it declared on a task or stored."""

from django.db.models import QuerySet

from queueops.exceptions import InvalidTransition
from queueops.fields import to_micros, utc
from queueops.models import Schedule
from queueops.rules.schedules import timing
from queueops.rules.text import NOTE_LIMIT, storable
from queueops.store import audit, db
from queueops.store.vendors.base import Vendor

NOT_REFUSED = {"refused": None, "refused_at": None, "error": None}


def current() -> QuerySet[Schedule]:
    """All schedules, less those that are kept only to remember their pause."""
    return db.rows(Schedule).filter(removed=False)


def find(name: str, *, stored: bool) -> Schedule | None:
    return current().filter(name=name, stored=stored).first()


def lock(tx: Vendor, name: str, *, stored: bool) -> Schedule:
    row = current().select_for_update().filter(name=name, stored=stored).first()
    if row is None:
        raise missing(name, stored=stored)
    return row


def missing(name: str, *, stored: bool) -> InvalidTransition:
    return InvalidTransition(f"No schedule named {name} is stored." if stored else f"{name} has no schedule.")


def row_of(schedule: Schedule) -> QuerySet[Schedule]:
    return db.rows(Schedule).filter(pk=schedule.pk)


def insert_or_lock(tx: Vendor, new: Schedule) -> Schedule:
    """Insert the schedule unless its name is taken, and return the row of that name, locked.

    The row has the revision of ``new`` if it was inserted. One statement inserts or locks, so that callers who race for
    a name take turns.
    """
    takes_target = tx.connection.features.supports_update_conflicts_with_target
    target = ["name", "stored"] if takes_target else None
    db.rows(Schedule).bulk_create([new], update_conflicts=True, update_fields=["name"], unique_fields=target)
    return db.rows(Schedule).select_for_update().get(name=new.name, stored=new.stored)


def new_revision() -> int:
    return db.random_id() or 1  # A form sends 0 for a schedule that does not exist yet.


@db.write
def pause(tx: Vendor, name: str, *, stored: bool, actor: str = "", reason: str = "") -> None:
    row = lock(tx, name, stored=stored)
    if row.paused_at:
        raise InvalidTransition(f"{name} is already paused by {_who_paused(row)}.")
    row_of(row).update(
        next_at=None,
        paused_at=tx.now,
        paused_by=storable(actor, 255),
        pause_reason=storable(reason, NOTE_LIMIT),
        **NOT_REFUSED,
    )
    audit.record(tx, actor, "pause_schedule", name, reason)


@db.write
def resume(tx: Vendor, name: str, *, stored: bool, actor: str = "", note: str = "", seen: int | None = None) -> None:
    """Let a paused schedule go on from now. ``seen`` is when the pause began that a form showed."""
    row = lock(tx, name, stored=stored)
    if not row.paused_at:
        raise InvalidTransition(f"{name} is not paused.")
    if seen not in (None, to_micros(row.paused_at)):
        raise InvalidTransition(f"{name} has been paused anew by {_who_paused(row)}, and stays paused.")
    if not timing.is_readable(row.timing):
        raise InvalidTransition(f"{name} stays paused: this machine lacks the time zone of {row.timing}.")
    row_of(row).update(next_at=row.timing.next_after(utc(tx.now)), paused_at=None, paused_by=None, pause_reason=None)
    audit.record(tx, actor, "resume_schedule", name, note)


def _who_paused(row: Schedule) -> str:
    who = row.paused_by or "someone"
    return f"{who} ({row.pause_reason})" if row.pause_reason else who
