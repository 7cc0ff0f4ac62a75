"""Recurring jobs. Every worker ticks; the cursor, moved in the enqueue's transaction, lets only one fire."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from django.db import IntegrityError, transaction

from queueops.exceptions import InvalidTransition
from queueops.fields import from_micros, to_micros, utc
from queueops.models import Job, Schedule
from queueops.rules.cron import Cron
from queueops.rules.requests import Request
from queueops.store import audit, db, declarations
from queueops.store.enqueue import insert_one
from queueops.store.vendors.base import Vendor


def declare(crons: Mapping[str, Cron], without: Collection[str] = (), actor: str = "") -> bool:
    """Bring the schedules in line with a worker's code. ``without`` names the tasks that it knows to have none.

    A schedule stays as it is while any live worker declares it so. A new or changed one starts from now.
    Returns False if ``actor`` is a worker that the others cannot see, and whose changes they would undo.
    """
    stored = {row.task: Cron(row.cron, row.timezone) for row in db.rows(Schedule)}
    differing = [task for task in (*crons, *without) if stored.get(task) != crons.get(task)]
    live = declarations.of_live_workers() if differing else []
    if differing and actor and actor not in [each.worker.id for each in live]:
        return False
    for task in sorted(differing):
        wanted = [cron for each in live if (cron := _cron_of(each, task))]
        if task in stored and stored[task] in wanted:
            continue
        if task in crons:
            # Workers that disagree must not undo each other, so all follow the latest to have started.
            _change(task, stored.get(task), wanted[0] if wanted else crons[task], actor)
        elif not wanted and all(each.tasks is not None for each in live):
            _change(task, stored[task], None, actor)
    return True


def _cron_of(declaration: declarations.Declaration, task: str) -> Cron | None:
    options = (declaration.tasks or {}).get(task, {})
    return Cron(options["cron"], options["timezone"]) if "cron" in options else None


@db.write
def _change(tx: Vendor, task: str, old: Cron | None, new: Cron | None, actor: str) -> None:
    """Unless another worker has just done so."""
    row = db.rows(Schedule).filter(task=task)
    found = row.select_for_update().first()
    if (found and Cron(found.cron, found.timezone)) != old:
        return
    if new is None:
        row.delete()
        audit.record(tx, actor, "schedule_removed", task, f"It was {_said(old)}. No live worker declares it now.")
        return
    values = {"cron": new.expression, "timezone": new.timezone, "next_at": new.next_after(utc(tx.now))}
    if old:
        row.update(**values)
        audit.record(tx, actor, "schedule_changed", task, f"From {_said(old)} to {_said(new)}.")
        return
    with suppress(IntegrityError), transaction.atomic(tx.connection.alias):
        db.rows(Schedule).create(task=task, **values)
        audit.record(tx, actor, "schedule_added", task, f"It is {_said(new)}.")


def _said(cron: Cron | None) -> str:
    return f"{cron.expression!r} in {cron.timezone}" if cron else ""


def due() -> list[Schedule]:
    return list(db.rows(Schedule).filter(next_at__lte=db.Clock()))


@db.write
def fire(tx: Vendor, schedule: Schedule, request: Request, actor: str) -> Job | None:
    """Enqueue one job however many ticks were missed, unless another worker just did."""
    next_at = Cron(schedule.cron, schedule.timezone).next_after(utc(tx.now))
    row = db.rows(Schedule).filter(task=schedule.task)
    if not row.filter(next_at=schedule.next_at).update(next_at=next_at, last_at=from_micros(tx.now)):
        return None
    note = f"By the schedule {schedule.cron!r}, due since {utc(to_micros(schedule.next_at)):%Y-%m-%d %H:%M:%S} UTC."
    job = insert_one(tx, request, actor, note)
    row.update(last_job_id=job.id)
    return job


@db.write
def run_by_hand(tx: Vendor, task: str, request: Request, *, actor: str, note: str, seen: int | None = None) -> Job:
    """It counts as the last run, and the next tick stays. ``seen`` is the last job that a form showed, or 0."""
    row = db.rows(Schedule).filter(task=task)
    if (schedule := row.select_for_update().first()) is None:
        raise InvalidTransition(f"{task} has no schedule.")
    if seen not in (None, schedule.last_job_id or 0):
        raise InvalidTransition(f"{task} has run since this form was shown, as job {schedule.last_job_id}.")
    job = insert_one(tx, request, actor, note)
    row.update(last_at=job.enqueued_at, last_job_id=job.id)
    audit.record(tx, actor, "run_schedule", task, note, job.id)
    return job


@db.write
def resume_from_now(tx: Vendor) -> None:
    """Skip every tick that has been missed."""
    for row in db.rows(Schedule):
        db.rows(Schedule).filter(task=row.task).update(next_at=Cron(row.cron, row.timezone).next_after(utc(tx.now)))


@db.write
def forget(tx: Vendor, task: str, *, actor: str, note: str = "") -> None:
    """Drop the schedule of a task that was removed. A worker that still declares it brings it back."""
    if not db.rows(Schedule).filter(task=task).delete()[0]:
        raise InvalidTransition(f"{task} has no schedule.")
    audit.record(tx, actor, "forget_schedule", task, note)
