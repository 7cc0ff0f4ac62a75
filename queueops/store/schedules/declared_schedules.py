"""Keep the schedules that are declared on tasks in line with the code of the live workers."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from queueops.fields import to_micros, utc
from queueops.models import Job, Schedule
from queueops.rules.schedules import timing
from queueops.rules.schedules.timing import Timing
from queueops.store import audit, db, declarations
from queueops.store.declarations import Declaration
from queueops.store.schedules import schedule_rows
from queueops.store.schedules.schedule_rows import NOT_REFUSED, row_of
from queueops.store.vendors.base import Vendor


def declare(timings: Mapping[str, Timing], without: Collection[str] = (), actor: str = "") -> bool:
    """Bring the schedules in line with a worker's code. ``without`` names the tasks that it knows to have none.

    A schedule stays as it is while any live worker declares it so. A new or changed one starts from now.
    Returns False if ``actor`` is a worker that the others cannot see, and whose changes they would undo.
    """
    rows = list(schedule_rows.current().filter(stored__in=[False]))  # SQLite would use no index for a bare boolean.
    in_table = {row.task: row.timing for row in rows}
    differing = [task for task in timings if in_table.get(task) != timings[task]]
    differing += [task for task in without if task in in_table]
    may_be_abandoned = []
    if actor:
        known_tasks = {*timings, *without}
        may_be_abandoned = [row for row in rows if row.undeclared_at or row.task not in known_tasks]
    if not (differing or may_be_abandoned):
        return True

    live = declarations.of_live_workers()
    if actor and actor not in [each.worker.id for each in live]:
        return False
    for row in may_be_abandoned:
        _retire_in_time(row, live, actor)
    for task in sorted(differing):
        old = in_table.get(task)
        new = _agreed(task, old, timings.get(task), live)
        if new != old:
            _change(task, old, new, actor)
    return True


@db.write
def forget(tx: Vendor, task: str, *, actor: str, note: str = "") -> None:
    """Drop the schedule of a task that was removed, ahead of its retirement. A worker that has it brings it back."""
    _remove(schedule_rows.lock(tx, task, stored=False))
    audit.record(tx, actor, "forget_schedule", task, note)


def _agreed(task: str, old: Timing | None, own: Timing | None, live: Sequence[Declaration]) -> Timing | None:
    """The timing that a task should have, given the stored one, this worker's own, and those of the live workers."""
    declared = []
    for declaration in live:
        its_timing = timing.of(declaration.tasks.get(task, {}))
        if its_timing:
            declared.append(its_timing)
    if old in declared:
        return old
    if own is None:
        return old if declared else None  # A worker that declares another timing will change it.
    # Workers that disagree must not undo each other, so all follow the latest to have started.
    return declared[0] if declared else own


@db.write
def _change(tx: Vendor, task: str, old: Timing | None, new: Timing | None, actor: str) -> None:
    """Add, change or remove a task's schedule. Nothing happens if another worker has just changed it."""
    if old is None:
        assert new
        _add(tx, task, new, actor)
        return
    row = schedule_rows.current().select_for_update().filter(name=task, stored=False).first()
    if row is None or row.timing != old:
        return
    if new is None:
        _remove(row)
        audit.record(tx, actor, "schedule_removed", task, f"It was {old}. No live worker declares it now.")
    else:
        _set_timing(tx, row, new)
        audit.record(tx, actor, "schedule_changed", task, _noting_pause(f"From {old} to {new}.", row))


def _add(tx: Vendor, task: str, new: Timing, actor: str) -> None:
    revision = schedule_rows.new_revision()
    row = schedule_rows.insert_or_lock(tx, Schedule(name=task, task=task, stored=False, revision=revision))
    if row.revision == revision or row.removed:
        _set_timing(tx, row, new)
        audit.record(tx, actor, "schedule_added", task, _noting_pause(f"It is {new}.", row))


def _set_timing(tx: Vendor, row: Schedule, new: Timing) -> None:
    values: dict[str, Any] = {"cron": None, "timezone": None, "every": None} | timing.as_options(new)
    if not row.paused_at:
        values["next_at"] = new.next_after(utc(tx.now))
    row_of(row).update(**values, revision=schedule_rows.new_revision(), removed=False)


def _noting_pause(note: str, row: Schedule) -> str:
    return f"{note} It stays paused." if row.paused_at else note


def _remove(row: Schedule) -> None:
    if row.paused_at:
        row_of(row).update(removed=True, undeclared_at=None, **NOT_REFUSED)
    else:
        row_of(row).delete()


def _retire_in_time(row: Schedule, live: Sequence[Declaration], actor: str) -> None:
    """Remove a schedule whose task may have been renamed or deleted, once it has been abandoned for long enough.

    The clock for that is ``undeclared_at``, which this function starts and stops.
    """
    if not _is_abandoned(row, live):
        if row.undeclared_at:
            _stop_clock(row)
    elif not row.undeclared_at:
        _start_clock(row)
    elif utc(to_micros(row.undeclared_at)) + timing.RETIRE_AFTER <= utc(db.vendor().now):
        _retire(row, actor)


def _is_abandoned(row: Schedule, live: Sequence[Declaration]) -> bool:
    if any(row.task in each.tasks for each in live):
        return False
    # If nobody serves the task's queue, its workers are merely down, and are owed the tick that they have missed.
    queue = db.rows(Job).filter(id=row.last_job_id or 0).values_list("queue", flat=True).first()
    return queue is None or any(each.worker.serves(queue) for each in live)


@db.write
def _start_clock(tx: Vendor, row: Schedule) -> None:
    row_of(row).filter(undeclared_at__isnull=True).update(undeclared_at=tx.now)


@db.write
def _stop_clock(tx: Vendor, row: Schedule) -> None:
    row_of(row).update(undeclared_at=None)


@db.write
def _retire(tx: Vendor, row: Schedule, actor: str) -> None:
    # Another worker may just have retired the schedule, or have started with its task.
    locked = row_of(row).select_for_update().filter(undeclared_at=row.undeclared_at).first()
    if locked:
        _remove(locked)
        note = f"It was {row.timing}. No live worker has declared it for an hour."
        audit.record(tx, actor, "schedule_retired", row.task, note)
