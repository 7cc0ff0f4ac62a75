"""Create, change and delete the schedules that have a name and arguments of their own."""

from dataclasses import dataclass, field
from typing import Any

from queueops.exceptions import IdempotencyConflict, InvalidTransition
from queueops.fields import utc
from queueops.models import Schedule
from queueops.rules.arguments import meta
from queueops.rules.arguments.calls import Parameters
from queueops.rules.schedules.timing import Timing, as_options
from queueops.store import audit, db
from queueops.store.schedules.schedule_rows import NOT_REFUSED, insert_or_lock, missing, new_revision, row_of
from queueops.store.vendors.base import Vendor

NEW = 0  # as ``seen``: there must be no schedule of that name yet

_PLAIN = ("task", "overlap", "queue", "priority", "max_attempts", "delay")


@dataclass(frozen=True)
class Definition:
    """What to enqueue, and when. An option that is None follows the task."""

    timing: Timing
    overlap: str
    task: str
    payload: str
    meta_json: str | None = None
    queue: str | None = None
    priority: int | None = None
    max_attempts: int | None = None
    delay: float | None = None
    # Not stored: what it takes to compare this with the schedule that has its name.
    parameters: Parameters = field(default_factory=Parameters)
    incidental: frozenset[str] = meta.ALWAYS_INCIDENTAL

    def columns(self) -> dict[str, Any]:
        when = dict.fromkeys(["cron", "timezone", "every"]) | as_options(self.timing)
        return when | {name: getattr(self, name) for name in (*_PLAIN, "payload", "meta_json")}


@db.write
def put(tx: Vendor, name: str, new: Definition, *, actor: str = "", note: str = "", seen: int | None = None) -> bool:
    """Create or change a schedule, and return whether it differs now. ``seen`` is the revision that a form showed."""
    revision = new_revision()
    # Not a locking read: of a row that is missing, that can lock a gap on MySQL, and two creators would deadlock.
    row = db.rows(Schedule).filter(name=name, stored=True).first()
    if row and seen is None and row.meta_json == new.meta_json and not _changes(row, new):
        return False  # without a lock, which would hold up the schedule's ticks until the caller commits
    if row:
        row = _lock(name)
    if row is None:
        if seen:
            raise InvalidTransition(f"{name} has been deleted since this form was shown.")
        next_at = new.timing.next_after(utc(tx.now))
        row = insert_or_lock(tx, Schedule(name=name, stored=True, revision=revision, next_at=next_at, **new.columns()))
    if row.revision == revision:
        audit.record(tx, actor, "schedule_added", name, f"It runs {new.task}, {new.timing}. {note}".strip())
        return True
    if seen == NEW:
        raise InvalidTransition(f"A schedule named {name} is stored already. Choose another name, or edit that one.")
    _require_as_seen(row, seen)
    _require_same_owner(row, new)
    changes = _changes(row, new)
    if not changes:
        # Middleware may put a request's id into the meta, and that does not make it another schedule.
        if row.meta_json != new.meta_json:
            row_of(row).update(meta_json=new.meta_json)
        return False
    values = new.columns() | NOT_REFUSED | {"revision": revision}
    if not row.paused_at and row.timing != new.timing:
        values["next_at"] = new.timing.next_after(utc(tx.now))
    row_of(row).update(**values)
    audit.record(tx, actor, "schedule_changed", name, " ".join([*changes, note]).strip())
    return True


@db.write
def delete(tx: Vendor, name: str, *, actor: str = "", note: str = "", seen: int | None = None) -> bool:
    """Delete a stored schedule, and return whether there was one of that name."""
    row = _lock(name)
    if row is None:
        if seen is not None:
            raise missing(name, stored=True)
        return False
    _require_as_seen(row, seen)
    row_of(row).delete()
    audit.record(tx, actor, "schedule_removed", name, f"It ran {row.task}, {row.timing}. {note}".strip())
    return True


def _lock(name: str) -> Schedule | None:
    return db.rows(Schedule).select_for_update().filter(name=name, stored=True).first()


def _require_as_seen(row: Schedule, seen: int | None) -> None:
    if seen not in (None, row.revision):
        raise InvalidTransition(f"{row.name} has been changed since this form was shown. Look at it again first.")


def _require_same_owner(row: Schedule, new: Definition) -> None:
    """Raise if the meta differs. Otherwise one tenant's schedule would silently replace another's."""
    names = meta.differing(meta.digests(row.meta_json), meta.digests(new.meta_json), new.incidental)
    if names:
        differences = " and ".join(f"meta[{name!r}] differs" for name in names)
        raise IdempotencyConflict(
            f"A schedule named {row.name!r} is stored already, and {differences}. {meta.remedies('name', names)} "
            "To replace the schedule, unschedule it first."
        )


def _changes(old: Schedule, new: Definition) -> list[str]:
    """A sentence for each change. The arguments are not quoted, because they may hold secrets."""
    said = []
    if old.timing != new.timing:
        said.append(f"From {old.timing} to {new.timing}.")
    for name in _PLAIN:
        before = getattr(old, name)
        after = getattr(new, name)
        if before != after:
            said.append(f"Its {name} went from {_shown(before)} to {_shown(after)}.")
    if old.payload != new.payload and new.parameters.normalised(old.payload) != new.parameters.normalised(new.payload):
        said.append("Its arguments changed.")
    return said


def _shown(value: object) -> str:
    return "unset" if value is None else f"{value}"
