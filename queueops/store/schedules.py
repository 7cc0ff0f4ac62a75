"""Keep the schedules that are declared on tasks in line with the code, and pause and resume any schedule."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from django.db import IntegrityError, transaction
from django.db.models import QuerySet

from queueops.exceptions import InvalidTransition
from queueops.fields import to_micros, utc
from queueops.models import IntervalSchedule, Job, Schedule, SchedulePause, StoredSchedule
from queueops.models.schedules import DECLARED, NEVER, AnySchedule, DeclaredSchedule
from queueops.rules import timing
from queueops.rules.cron import Cron
from queueops.rules.text import NOTE_LIMIT, storable
from queueops.rules.timing import Every, Timing
from queueops.store import audit, db, declarations
from queueops.store.declarations import Declaration
from queueops.store.vendors.base import Vendor

NOT_REFUSED = {"refused": None, "refused_at": None, "error": None}

_LOCK = 1_000_020  # a row of the lock table, held to change a declared schedule, which can move to another table


def declare(timings: Mapping[str, Timing], without: Collection[str] = (), actor: str = "") -> bool:
    """Bring the schedules in line with a worker's code. ``without`` names the tasks that it knows to have none.

    A schedule stays as it is while any live worker declares it so. A new or changed one starts from now.
    Returns False if ``actor`` is a worker that the others cannot see, and whose changes they would undo.
    """
    # A task has two rows if a worker of an earlier release has added its cron, unaware of the interval.
    in_tables: dict[str, list[Timing]] = {}
    rows = [row for table in DECLARED for row in db.rows(table)]
    for row in rows:
        in_tables.setdefault(row.task, []).append(row.timing)
    differing = [task for task in timings if in_tables.get(task) != [timings[task]]]
    differing += [task for task in without if task in in_tables]
    lacks_task = [row for row in rows if row.task not in timings and row.task not in without]
    in_doubt = [row for row in rows if row.undeclared_at or row in lacks_task] if actor else []
    if not (differing or in_doubt):
        return True
    live = declarations.of_live_workers()
    if actor and actor not in [each.worker.id for each in live]:
        return False
    for row in in_doubt:
        _retire_in_time(row, live, actor)
    for task in sorted(differing):
        old = in_tables.get(task, [])
        if (new := _agreed(task, old, timings.get(task), live)) != old:
            _change(task, old, new[0] if new else None, actor)
    return True


def _retire_in_time(row: DeclaredSchedule, live: Sequence[Declaration], actor: str) -> None:
    """Keep the clock of a schedule whose task may have been renamed or deleted, and remove it when that runs out."""
    if not _is_abandoned(row, live):
        if row.undeclared_at:
            _stop_clock(row)
    elif not row.undeclared_at:
        _start_clock(row)
    elif utc(to_micros(row.undeclared_at)) + timing.RETIRE_AFTER <= utc(to_micros(db.now())):
        _retire(row, actor)


def _is_abandoned(row: DeclaredSchedule, live: Sequence[Declaration]) -> bool:
    if any(row.task in (each.tasks or {}) for each in live):
        return False
    # If nobody serves its queue, its workers are merely down, and are owed the tick that they have missed.
    queue = db.rows(Job).filter(id=row.last_job_id or 0).values_list("queue", flat=True).first()
    return queue is None or any(each.worker.serves(queue) for each in live)


@db.write
def _start_clock(tx: Vendor, row: DeclaredSchedule) -> None:
    row_of(row).filter(undeclared_at__isnull=True).update(undeclared_at=tx.now)


@db.write
def _stop_clock(tx: Vendor, row: DeclaredSchedule) -> None:
    row_of(row).update(undeclared_at=None)


@db.write
def _retire(tx: Vendor, row: DeclaredSchedule, actor: str) -> None:
    tx.lock([_LOCK])
    # Another worker may just have retired it, or have come with its task.
    deleted, _ = row_of(row).filter(undeclared_at=row.undeclared_at).delete()
    if deleted:
        note = f"It was {row.timing}. No live worker has declared it for an hour."
        audit.record(tx, actor, "schedule_retired", row.task, note)


def _agreed(task: str, old: list[Timing], own: Timing | None, live: Sequence[Declaration]) -> list[Timing]:
    """The rows that a task should have, given those that it has and what this worker and the live ones declare."""
    declared = [found for each in live if (found := timing.of((each.tasks or {}).get(task, {})))]
    crons = [each for each in old if isinstance(each, Cron)]
    if crons and not isinstance(own, Cron) and any(each.tasks is None for each in live):
        return [crons[0]]  # A worker that does not record its tasks may well declare it.
    if still_declared := [each for each in old if each in declared]:
        return still_declared[:1]
    if own is None:
        return old if declared else []  # A worker that declares another timing will change it.
    # Workers that disagree must not undo each other, so all follow the latest to have started.
    return declared[:1] or [own]


@db.write
def _change(tx: Vendor, task: str, old: list[Timing], new: Timing | None, actor: str) -> None:
    """Replace the ``old`` rows with one for ``new``, or with none, unless another worker has just changed them."""
    rows = _lock_all(tx, task, stored=False)
    if [row.timing for row in rows] != old:
        return
    if new is None:
        _delete(rows)
        audit.record(tx, actor, "schedule_removed", task, f"It was {old[0]}. No live worker declares it now.")
        return
    if new in old:
        _delete([row for row in rows if row.timing != new])
        was = next(each for each in old if each != new)
        audit.record(tx, actor, "schedule_changed", task, f"From {was} to {new}.")
        return
    paused = pause_of(task, stored=False).exists()
    table = IntervalSchedule if isinstance(new, Every) else Schedule
    values = timing.as_options(new)
    values["next_at"] = NEVER if paused else to_micros(new.next_after(utc(tx.now)))
    if rows:
        history = ("last_at", "last_job_id", "hand_job_id", "skips", "skipped_at")
        values |= {name: getattr(rows[0], name) for name in history}
    with suppress(IntegrityError), transaction.atomic(tx.connection.alias):  # Earlier releases do not take the lock.
        _delete([row for row in rows if not isinstance(row, table)])
        db.rows(table).update_or_create(task=task, defaults=values)
        action, note = ("schedule_changed", f"From {old[0]} to {new}.") if old else ("schedule_added", f"It is {new}.")
        audit.record(tx, actor, action, task, note + " It stays paused." * paused)


@db.write
def forget(tx: Vendor, task: str, *, actor: str, note: str = "") -> None:
    """Drop the schedule of a task that was removed, ahead of its retirement. A worker that has it brings it back."""
    if not (rows := _lock_all(tx, task, stored=False)):
        raise missing(task, stored=False)
    _delete(rows)
    audit.record(tx, actor, "forget_schedule", task, note)


@db.write
def pause(tx: Vendor, name: str, *, stored: bool, actor: str = "", reason: str = "") -> None:
    row = lock(tx, name, stored=stored)
    if earlier := pause_of(name, stored=stored).first():
        why = f" ({earlier.reason})" if earlier.reason else ""
        raise InvalidTransition(f"{name} is already paused by {earlier.actor or 'someone'}{why}.")
    db.rows(SchedulePause).create(
        stored=stored, name=name, reason=storable(reason, NOTE_LIMIT), actor=storable(actor, 255), at=tx.now
    )
    row_of(row).update(next_at=NEVER, **NOT_REFUSED)
    audit.record(tx, actor, "pause_schedule", name, reason)


@db.write
def resume(tx: Vendor, name: str, *, stored: bool, actor: str = "", note: str = "", seen: int | None = None) -> None:
    """It goes on from now. ``seen`` is when the pause began that a form showed."""
    row = lock(tx, name, stored=stored)
    if not (found := pause_of(name, stored=stored).first()):
        raise InvalidTransition(f"{name} is not paused.")
    if seen not in (None, to_micros(found.at)):
        why = f" ({found.reason})" if found.reason else ""
        raise InvalidTransition(f"{name} has been paused anew by {found.actor or 'someone'}{why}, and stays paused.")
    if not timing.is_readable(row.timing):
        raise InvalidTransition(f"{name} stays paused: this machine lacks the time zone of {row.timing}.")
    pause_of(name, stored=stored).delete()
    row_of(row).update(next_at=row.timing.next_after(utc(tx.now)))
    audit.record(tx, actor, "resume_schedule", name, note)


def pause_of(name: str, *, stored: bool) -> QuerySet[SchedulePause]:
    return db.rows(SchedulePause).filter(stored=stored, name=name)


def find(name: str, *, stored: bool) -> AnySchedule | None:
    return next((row for rows in _named(name, stored) for row in rows), None)


def lock(tx: Vendor, name: str, *, stored: bool) -> AnySchedule:
    if not (rows := _lock_all(tx, name, stored=stored)):
        raise missing(name, stored=stored)
    return rows[0]


def missing(name: str, *, stored: bool) -> InvalidTransition:
    return InvalidTransition(f"No schedule named {name} is stored." if stored else f"{name} has no schedule.")


def row_of(schedule: AnySchedule) -> QuerySet[AnySchedule]:
    return db.rows(type(schedule)).filter(pk=schedule.pk)


def _named(name: str, stored: bool) -> list[QuerySet[AnySchedule]]:
    if stored:
        return [db.rows(StoredSchedule).filter(name=name)]
    return [db.rows(table).filter(task=name) for table in DECLARED]


def _lock_all(tx: Vendor, name: str, *, stored: bool) -> list[AnySchedule]:
    if not stored:
        tx.lock([_LOCK])
    return [row for rows in _named(name, stored) for row in rows.select_for_update()]


def _delete(rows: list[AnySchedule]) -> None:
    for row in rows:
        row_of(row).delete()
