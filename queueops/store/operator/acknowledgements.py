"""Say that a problem is known, for a while."""

from collections.abc import Collection, Mapping

from queueops.fields import SECOND
from queueops.models import Acknowledgement
from queueops.rules.alerts import CLEAR_AFTER, CLEAR_WAVERING_AFTER
from queueops.rules.text import NOTE_LIMIT, storable
from queueops.store import audit, db
from queueops.store.vendors.base import Vendor

_LOCK = 1_000_021  # a row of the lock table


@db.write
def acknowledge(
    tx: Vendor, key: str, target: str, *, seconds: int, actor: str, note: str, parts: Collection[str] = ()
) -> None:
    """Acknowledge a problem, in place of any earlier acknowledgement. ``target`` names the problem for the audit."""
    db.rows(Acknowledgement).filter(until__lte=tx.now).delete()
    values = {"actor": storable(actor, 255), "note": storable(note, NOTE_LIMIT), "parts": sorted(parts) or None}
    times = {"at": tx.now, "lapses_at": tx.now, "until": tx.now + seconds * SECOND}
    db.rows(Acknowledgement).update_or_create(problem=key, defaults=values | times)
    audit.record(tx, actor, "acknowledge", target, note)


@db.write
def lock(tx: Vendor) -> None:
    """Hold a lock until the caller's transaction ends, so that a second operator sees what the first has done."""
    tx.lock([_LOCK])


@db.write
def withdraw(tx: Vendor, key: str, target: str, *, actor: str) -> bool:
    """End the acknowledgement of a problem, and return whether there was one."""
    deleted, _ = db.rows(Acknowledgement).filter(problem=key, until__gt=tx.now).delete()
    was_acknowledged = deleted > 0
    if was_acknowledged:
        audit.record(tx, actor, "unacknowledge", target)
    return was_acknowledged


@db.write
def end_cleared(tx: Vendor, at: int, wavers: Mapping[str, bool], outgrown: Collection[str]) -> None:
    """End the acknowledgements of problems that have been gone for a while, or have grown beyond them.

    ``wavers`` has the key of every problem that was open ``at``, and says whether it can come and go by itself.
    """
    db.rows(Acknowledgement).filter(problem__in=outgrown, at__lt=at).delete()
    for key in db.rows(Acknowledgement).order_by("problem").values_list("problem", flat=True):
        row = db.rows(Acknowledgement).filter(problem=key)
        if key in wavers:
            seconds = CLEAR_WAVERING_AFTER if wavers[key] else CLEAR_AFTER
            row.update(lapses_at=at + seconds * SECOND)
        else:
            row.filter(lapses_at__lte=at).delete()
