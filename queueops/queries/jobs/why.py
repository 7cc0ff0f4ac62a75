"""Why a job is where it is: what put it there and, if it waits, what keeps it from starting."""

from dataclasses import dataclass
from datetime import datetime

from queueops.models import Breaker, Event, Job, JobPause, Pause, Worker
from queueops.queries.batches import batch_summaries, workflows
from queueops.queries.clock import seconds_between
from queueops.queries.figures.counts import Size
from queueops.queries.flow import blocked, lines, rates
from queueops.queries.jobs import attempts, iterations, running, suspects
from queueops.queries.snapshot import Snapshot
from queueops.rules.failures.isolation import IN_A_WORKERS_DEATH, ISOLATED, WHY_ALONE
from queueops.rules.flow import GateName, Rate
from queueops.rules.states import STOPPED, WAITING, Kind, State
from queueops.store import db, declarations
from queueops.store.attempts import contradictions


@dataclass(frozen=True)
class Paused:
    pause: Pause


@dataclass(frozen=True)
class Halted:
    """The job's task or tenant is paused, or its breaker is open."""

    holder: JobPause | Breaker


@dataclass(frozen=True)
class Resumed:
    """What has held the job is over, and the job has yet to be let through."""


@dataclass(frozen=True)
class Unserved:
    """No live worker serves the job's queue."""


@dataclass(frozen=True)
class AtLimit:
    key: str
    size: int


@dataclass(frozen=True)
class InLine:
    """Another job is the head of its line."""

    head: lines.Head
    ahead: int
    capped: bool


@dataclass(frozen=True)
class AtRate:
    rate: Rate
    turn: rates.Turn


@dataclass(frozen=True)
class KeysPending:
    """A worker has yet to work out the value of its task's ordered_by or rate_by."""


@dataclass(frozen=True)
class FirstInLine:
    """The job has become the head of its line, and has yet to be let through."""


@dataclass(frozen=True)
class RunsAlone:
    """The job needs an executor of its own, and each worker has only a few of those."""

    why: str
    none_can_start: bool


@dataclass(frozen=True)
class KeptFromSuspect:
    """The job has been in the death of a worker, and so has a running job. One of them may have been the cause."""

    job_id: int


@dataclass(frozen=True)
class WaitingItsTurn:
    """Nothing is in the job's way but other jobs. The numbers are of the live workers that serve its queue."""

    busy: int
    slots: int


Gate = AtLimit | InLine | FirstInLine | AtRate | KeysPending | Resumed
Obstacle = Paused | Halted | Unserved | Gate | RunsAlone | KeptFromSuspect | WaitingItsTurn


@dataclass(frozen=True)
class Why:
    job: Job
    now: datetime
    last_change: Event | None  # the event that put the job in its state
    not_yet_due: bool
    obstacle: Obstacle | None  # before the job is due, only one that stops its whole queue, task or tenant
    numbering: attempts.Numbering
    contradiction: str  # a worker's report against a person's answer, if it came too late to stop the job
    stalled_line: InLine | None  # if that is not the obstacle yet, but will be once the obstacle has gone
    behind: Size | None  # the jobs that it holds, as the head of their line
    wait: batch_summaries.Wait | None  # in which it is suspended, or of which it is dead
    left_behind_by: int | None  # the workflow that has gone on from this job's failure
    failure_stands: str | None  # the wait whose failure this dead job gets in every attempt
    deadlocked_with: int | None  # a job that it waits for in the end, and that waits for it
    iteration: iterations.Iteration | None

    @property
    def in_line(self) -> InLine | None:
        return self.obstacle if isinstance(self.obstacle, InLine) else self.stalled_line


def find(job: Job, last_change: int, snapshot: Snapshot) -> Why:
    """Why the job is where it is. ``last_change`` is what ``store.operator.one_job.last_change`` gives."""
    if job.state == State.CANCELLED and job.cancel_requested:
        # Its worker or recovery ended it, but who and why is on the request.
        requests = db.rows(Event).filter(job_id=job.id, kind=Kind.CANCEL_REQUESTED)
        last_change = requests.values_list("id", flat=True).last() or last_change
    is_delayed = job.state == State.SCHEDULED and seconds_between(snapshot.now, job.run_after) > 0
    not_yet_due = is_delayed or job.suspended
    obstacle = None
    stalled_line = None
    if job.state in WAITING:
        in_line = _in_line(job, snapshot)
        obstacle = _of_queue(job, snapshot)
        if not obstacle and not not_yet_due:
            obstacle = in_line or _of_due_job(job, snapshot)
        if in_line and obstacle is not in_line and _outlasts(in_line.head, job, snapshot.now):
            stalled_line = in_line
    event = db.rows(Event).filter(id=last_change).first()
    return Why(
        job=job,
        now=snapshot.now,
        last_change=event,
        not_yet_due=not_yet_due,
        obstacle=obstacle,
        numbering=attempts.numbering(job.id),
        contradiction=next((entry.note for entry in contradictions.too_late(1, job.id)), ""),
        stalled_line=stalled_line,
        behind=lines.behind(job),
        wait=batch_summaries.wait_of(job, snapshot.now),
        left_behind_by=workflows.left_behind_by(job),
        failure_stands=workflows.failure_that_stands(job, event),
        deadlocked_with=workflows.deadlocked_with(job),
        iteration=iterations.latest(job, snapshot.now),
    )


def _in_line(job: Job, snapshot: Snapshot) -> InLine | None:
    line = job.flow.line if job.flow else None
    if not line:
        return None
    ids = lines.first_ids([line], lines.CAP).get(line, [])
    ahead = ids.index(job.id) if job.id in ids else len(ids)
    if not ahead:
        return None
    head_id = ids[0]
    head = blocked.jobs([head_id]).get(head_id)
    if not head:
        return None
    return InLine(head=lines.head_of(head, snapshot), ahead=ahead, capped=ahead >= lines.CAP)


def _outlasts(head: lines.Head, job: Job, now: datetime) -> bool:
    """Whether the head will still be in the way when the job is due and its own queue runs."""
    if head.job.state in STOPPED or head.job.suspended:
        return True
    if head.job.queue != job.queue and (head.paused or head.unserved):
        return True
    is_later = min(seconds_between(moment, head.job.run_after) for moment in (now, job.run_after)) > 0
    return head.job.state == State.SCHEDULED and is_later


def _of_queue(job: Job, snapshot: Snapshot) -> Obstacle | None:
    if pause := snapshot.pauses.get(job.queue):
        return Paused(pause)
    if holder := snapshot.holding(job):
        return Halted(holder)
    return None if snapshot.serving(job.queue) else Unserved()


def _of_blocked_job(job: Job, snapshot: Snapshot) -> Gate | None:
    if job.gate == GateName.KEYS:
        return KeysPending()
    if job.gate == GateName.PAUSE:
        return Resumed()
    if job.gate == GateName.LINE:
        return FirstInLine()
    if job.gate == GateName.RATE and job.flow and job.flow.rate:
        rate = job.flow.rate
        return AtRate(rate, rates.turn_of(job, rate, snapshot))
    if limit := job.limit:
        return AtLimit(limit.key, limit.size)
    return None


def _of_due_job(job: Job, snapshot: Snapshot) -> Obstacle:
    if job.state == State.BLOCKED:
        gate = _of_blocked_job(job, snapshot)
        if gate:
            return gate
    serving = snapshot.serving(job.queue)
    if job.precaution in IN_A_WORKERS_DEATH:
        other = suspects.Running(snapshot).in_the_way_of(job.queue, job.precaution)
        if other:
            return KeptFromSuspect(other)
    why_alone = WHY_ALONE.get(job.precaution) or _isolated(job, serving)
    if why_alone:
        return RunsAlone(why_alone, none_can_start=all(each.start_error for each in serving))
    worker_ids = {worker.id for worker in serving}
    in_slots = [each for each in running.read().running if each.worker in worker_ids]
    return WaitingItsTurn(len(in_slots), sum(worker.slots for worker in serving))


def _isolated(job: Job, serving: list[Worker]) -> str | None:
    declared = (each.tasks.get(job.task, {}) for each in declarations.of(serving))
    return ISOLATED if any(options.get("isolate") for options in declared) else None
