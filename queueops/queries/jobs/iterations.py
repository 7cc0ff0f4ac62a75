"""How far the ``context.iterate`` of a job has come."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from queueops.fields import SECOND, from_micros, to_micros
from queueops.models import Event, Job, Step
from queueops.rules.cursors import Cursor
from queueops.rules.states import FINISHED, STOPPED, Kind
from queueops.rules.workflows import StepKind
from queueops.store import db

_STANDS_STILL_AFTER = 60  # seconds without a chunk, unless its chunks take longer
_MOST_PAUSED = 1000


@dataclass(frozen=True)
class Iteration:
    step: Step
    cursor: Cursor
    is_under_way: bool  # Neither the step nor its job has ended.
    pause: Event | None  # the request, while it stands
    per_second: float | None  # None while it does not advance

    @property
    def total(self) -> int:
        return self.cursor.done if self.step.finished_at and not self.step.failure else self.cursor.total

    @property
    def seconds_left(self) -> float | None:
        return (self.total - self.cursor.done) / self.per_second if self.per_second else None

    @property
    def advanced_at(self) -> datetime | None:
        return from_micros(self.cursor.advanced_at) if self.cursor.advanced_at else None


def latest(job: Job, now: datetime) -> Iteration | None:
    if not job.worker:  # It has never run.
        return None
    step = db.rows(Step).filter(job_id=job.id, kind=StepKind.ITERATE).last()
    if step is None or step.cursor_json is None:
        return None
    cursor = Cursor.decoded(step.cursor_json)
    is_under_way = not step.finished_at and job.state not in FINISHED + STOPPED
    requests = db.rows(Event).filter(job_id=job.id, kind=Kind.PAUSE_REQUESTED)
    pause = requests.last() if step.paused_at and job.state not in FINISHED else None
    is_moving = is_under_way and not (pause or job.reason) and _has_advanced_lately(cursor, now)
    return Iteration(step, cursor, is_under_way, pause, cursor.per_second if is_moving else None)


def _has_advanced_lately(cursor: Cursor, now: datetime) -> bool:
    if not (cursor.samples and cursor.advanced_at):
        return False
    first, last = cursor.samples[0], cursor.samples[-1]
    return to_micros(now) - cursor.advanced_at < max(_STANDS_STILL_AFTER * SECOND, last.at - first.at)


def advancing(job_ids: Collection[int], now: datetime) -> set[int]:
    """The ids of the jobs, among these, that have finished a chunk lately."""
    if not job_ids:
        return set()
    steps = db.rows(Step).filter(job_id__in=job_ids, cursor_json__isnull=False).values_list("job_id", "cursor_json")
    return {job_id for job_id, text in steps if text and _has_advanced_lately(Cursor.decoded(text), now)}


class PausedJob(NamedTuple):
    id: int
    task: str
    since: datetime


def paused_jobs() -> list[PausedJob]:
    """The unfinished jobs that an operator has paused, the latest first."""
    with db.read():
        steps = db.rows(Step).filter(paused_at__isnull=False).order_by("-paused_at")
        since = dict(steps.values_list("job_id", "paused_at")[:_MOST_PAUSED])
        jobs = db.rows(Job).filter(id__in=since).values_list("id", "task", "state")
        found = [PausedJob(job_id, task, since[job_id]) for job_id, task, state in jobs if state not in FINISHED]
    return sorted(found, key=lambda job: job.since, reverse=True)
