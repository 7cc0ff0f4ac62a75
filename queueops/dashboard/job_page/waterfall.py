"""A workflow's steps and children as rows on one time axis."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime

from queueops.dashboard.job_page.time_axis import Axis, Stretch, Tick
from queueops.display import batches, words
from queueops.display.jobs.shown import ShownJob, ShownStep
from queueops.fields import SECOND, to_micros
from queueops.models import Job
from queueops.queries.batches.members import part_of
from queueops.queries.batches.workflows import Steps
from queueops.rules.states import State
from queueops.rules.workflows import StepKind

_STEP_TONES = {
    "finished": "completed",
    "received": "completed",
    "running": "running",
    "waiting": "suspended",
    "sleeping": "suspended",
    "paused": "suspended",
    "sent early": "ready",
    "open": "warn",
    "to be checked": "warn",
    "timed out": "dead",
    "failed": "dead",
}


@dataclass(frozen=True)
class Row:
    id: str
    name: str
    kind: str  # empty for a child
    state: str
    tone: str
    began: datetime
    start: int  # microseconds
    end: int
    queued: int | None = None  # since when a child waited for its start
    note: str = ""
    result: str = ""
    job_id: int | None = None
    batch_id: int | None = None
    bar: Stretch | None = None
    lead: Stretch | None = None

    @property
    def length(self) -> str:
        return words.duration((self.end - self.start) / SECOND) if self.end > self.start else ""


@dataclass(frozen=True)
class Waterfall:
    rows: list[Row]
    ticks: list[Tick]
    folds: list[Stretch]


def of(job: ShownJob, found: Steps, now: datetime) -> Waterfall:
    rows = list(_rows(job, found, now))
    axis = Axis(moment for row in rows for moment in (row.queued or row.start, row.start, row.end))
    placed = [
        replace(row, bar=axis.stretch(row.start, row.end), lead=axis.stretch(row.queued or row.start, row.start))
        for row in rows
    ]
    return Waterfall(placed, axis.ticks(min(to_micros(found.steps[0].started_at), axis.moments[0])), axis.folds)


def _rows(job: ShownJob, found: Steps, now: datetime) -> Iterator[Row]:
    for step in found.steps:
        row, children = _of_step(job, job.step(step), now), found.children.get(step.batch_id or 0, [])
        if (summary := found.batches.get(step.batch_id or 0)) and step.kind != StepKind.RUN:
            shown = f"; {len(children)} shown" * (0 < len(children) < summary.batch.total)
            row = replace(row, note=batches.progress(summary) + shown, batch_id=step.batch_id)
        yield row
        yield from (_of_child(child, now) for child in children)


def _of_step(job: ShownJob, step: ShownStep, now: datetime) -> Row:
    state = step.state
    end = step.finished_at or job.finished_at or now
    note = ""
    if step.until and not (step.finished_at or job.finished_at):
        note = f"{'ends' if step.kind == StepKind.SUSPEND else 'times out'} {words.relative(step.until, now)}"
    return Row(
        id=f"step-{step.id}",
        name=step.name or "its batch",
        kind=step.kind or "once",
        state=state,
        tone=_STEP_TONES.get(state, "neutral"),
        began=step.started_at,
        start=to_micros(step.started_at),
        end=to_micros(end),
        note=note,
        result=step.result,
    )


def _of_child(job: Job, now: datetime) -> Row:
    enqueued, end = to_micros(job.enqueued_at), to_micros(job.finished_at or now)
    state = part_of(job.state, job.cause).value
    # Only the last start is on a job's row, which for a workflow is merely when it last resumed.
    began = job.enqueued_at if job.awaits is not None else job.started_at
    has_run = began and (job.finished_at or job.state == State.RUNNING or job.awaits is not None)
    start = to_micros(began) if began and has_run else end
    return Row(
        f"child-{job.id}", job.task, "", state, state, began or job.enqueued_at, start, end, enqueued, job_id=job.id
    )
