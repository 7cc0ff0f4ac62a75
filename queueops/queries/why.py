"""Why a job is where it is: what put it there and, if it waits, what keeps it from starting."""

from dataclasses import dataclass
from datetime import datetime

from queueops.models import Event, Job, Pause
from queueops.queries.clock import seconds_between
from queueops.queries.snapshot import Snapshot
from queueops.rules.states import WAITING, State
from queueops.store import db


@dataclass(frozen=True)
class Paused:
    pause: Pause


@dataclass(frozen=True)
class Unserved:
    """No live worker serves the job's queue."""


@dataclass(frozen=True)
class AtLimit:
    key: str | None  # the value of max_running_by, or None where the limit is on the whole task
    size: int


@dataclass(frozen=True)
class WaitingItsTurn:
    """Nothing is in its way but other jobs. The numbers are of the live workers that serve its queue."""

    busy: int
    slots: int


Obstacle = Paused | Unserved | AtLimit | WaitingItsTurn


@dataclass(frozen=True)
class Why:
    job: Job
    now: datetime
    last_change: Event | None  # the event that put the job in its state
    not_yet_due: bool
    obstacle: Obstacle | None  # before the job is due, only one that stops its whole queue


def find(job: Job, last_change: int, snapshot: Snapshot) -> Why:
    """``last_change`` is what ``store.operate.last_change`` gives."""
    not_yet_due = job.state == State.SCHEDULED and seconds_between(snapshot.now, job.run_after) > 0
    obstacle = None
    if job.state in WAITING:
        obstacle = _of_queue(job, snapshot) or (None if not_yet_due else _of_due_job(job, snapshot))
    return Why(job, snapshot.now, db.rows(Event).filter(id=last_change).first(), not_yet_due, obstacle)


def _of_queue(job: Job, snapshot: Snapshot) -> Obstacle | None:
    if pause := snapshot.pauses.get(job.queue):
        return Paused(pause)
    return None if snapshot.serving(job.queue) else Unserved()


def _of_due_job(job: Job, snapshot: Snapshot) -> Obstacle:
    if job.state == State.BLOCKED and (limit := job.limit):
        return AtLimit(None if limit.key == job.task else limit.key.removeprefix(f"{job.task}:"), limit.size)
    serving = snapshot.serving(job.queue)
    with db.read():
        busy = db.rows(Job).filter(state=State.RUNNING, worker__in=[worker.id for worker in serving]).count()
    return WaitingItsTurn(busy, sum(worker.slots for worker in serving))
