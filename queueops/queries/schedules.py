"""Recurring tasks, and whether they keep time."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from queueops.models import Job, Schedule
from queueops.store import db

MISSED_AFTER = timedelta(minutes=1)


@dataclass(frozen=True)
class ScheduleStatus:
    schedule: Schedule
    last_job: Job | None
    missed: bool


def missed(now: datetime) -> list[Schedule]:
    """The longest overdue first."""
    return list(db.rows(Schedule).filter(next_at__lt=now - MISSED_AFTER).order_by("next_at"))


def read(now: datetime) -> list[ScheduleStatus]:
    stored = list(db.rows(Schedule).order_by("task"))
    late = {schedule.task for schedule in missed(now)}
    last_jobs = db.rows(Job).only("state").in_bulk([row.last_job_id for row in stored if row.last_job_id])
    return [ScheduleStatus(row, last_jobs.get(row.last_job_id), row.task in late) for row in stored]
