"""Recurring jobs. Every worker ticks; the cursor, moved in the enqueue's transaction, lets only one fire."""

from collections.abc import Collection, Mapping

from queueops.exceptions import InvalidTransition
from queueops.fields import from_micros, to_micros, utc
from queueops.models import Job, Schedule
from queueops.rules.cron import Cron
from queueops.rules.requests import Request
from queueops.store import audit, db
from queueops.store.enqueue import insert_one
from queueops.store.vendors.base import Vendor


@db.write
def declare(tx: Vendor, crons: Mapping[str, Cron], without: Collection[str] = ()) -> None:
    """A new or changed schedule starts from now. ``without`` names the tasks known to have none."""
    stored = {row.task: Cron(row.cron, row.timezone) for row in db.rows(Schedule)}
    db.rows(Schedule).filter(task__in=stored.keys() & set(without)).delete()
    for task, cron in sorted(crons.items()):
        if stored.get(task) != cron:
            values = {"cron": cron.expression, "timezone": cron.timezone, "next_at": cron.next_after(utc(tx.now))}
            if not db.rows(Schedule).filter(task=task).update(**values):
                db.rows(Schedule).bulk_create([Schedule(task=task, **values)], ignore_conflicts=True)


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
def resume_from_now(tx: Vendor) -> None:
    """Skip every tick that has been missed."""
    for row in db.rows(Schedule):
        db.rows(Schedule).filter(task=row.task).update(next_at=Cron(row.cron, row.timezone).next_after(utc(tx.now)))


@db.write
def forget(tx: Vendor, task: str, *, actor: str, note: str = "") -> None:
    """Drop the schedule of a task that was removed. A worker that still declares it brings it back when it starts."""
    if not db.rows(Schedule).filter(task=task).delete()[0]:
        raise InvalidTransition(f"{task} has no schedule.")
    audit.record(tx, actor, "forget_schedule", task, note)
