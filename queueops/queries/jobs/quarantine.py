"""What is known about a quarantined job."""

from collections.abc import Iterable
from dataclasses import dataclass

from queueops.models import Event, Job, Step
from queueops.queries.snapshot import Snapshot
from queueops.queries.workers import JudgedWorker
from queueops.rules.states import Kind, Reason
from queueops.store import db
from queueops.store.attempts import late_outcomes

_MOST_LATE_OUTCOMES = 10


@dataclass(frozen=True)
class Evidence:
    step: Step | None  # the one that an answer is about
    steps_open: int
    worker_id: str  # of the worker that last ran it; empty if none did
    worker: JudgedWorker | None  # None if that is no longer registered
    late_outcomes: list[Event]
    report: Event | None  # the late outcome about the step or, without one, about the whole attempt
    owner_may_be_active: bool
    cancel: Event | None  # asked for while the job ran
    check: Event | None  # in which the step's check failed to settle it

    @property
    def handler_ended(self) -> bool:
        return bool(self.step or self.report) and not self.owner_may_be_active

    @property
    def happened(self) -> bool | None:
        """What the former owner says, if it has."""
        return self.report.happened if self.report else None

    @property
    def reported_result(self) -> str | None:
        return late_outcomes.result_of(self.report)


@dataclass(frozen=True)
class Doubt:
    step: str | None  # None: it is about the whole job
    happened: bool | None  # what the former owner says, if it has


def step_in_question(job: Job, steps: Iterable[Step]) -> Step | None:
    """The first open step or, failing that, the one whose lost result put the job in quarantine."""
    unanswered = [step for step in steps if step.result_json is None and not step.kind]
    still_open = [step for step in unanswered if not step.finished_at]
    if still_open:
        return still_open[0]
    if unanswered and job.reason == Reason.BAD_RESULT:
        return unanswered[0]
    return None


def doubts(job_ids: list[int]) -> dict[int, Doubt]:
    """For a list of jobs: each one's first open step or, without one, the late outcome of its last attempt."""
    found = {job_id: Doubt(None, late.happened) for job_id, late in late_outcomes.of_last_attempts(job_ids).items()}
    steps = list(db.rows(Step).filter(job_id__in=job_ids, kind=None, finished_at=None).order_by("-id"))
    reports = late_outcomes.of_steps(steps)
    for step in steps:
        report = reports.get(step.id)
        found[step.job_id] = Doubt(step.name, report.happened if report else None)
    return found


def evidence(job: Job, snapshot: Snapshot) -> Evidence:
    unanswered = list(db.rows(Step).filter(job_id=job.id, kind=None, result_json=None))
    step = step_in_question(job, unanswered)
    events = db.rows(Event).filter(job_id=job.id)
    # Only the last attempt's token counts: a report from an earlier quarantine says nothing about this one.
    token: int | None
    if step:
        token = step.token
        worker_id = step.worker
        report = late_outcomes.of_step(step)
        active = not (step.owner_left or step.finished_at)
    else:
        token = events.filter(kind=Kind.CLAIMED).values_list("token", flat=True).last()
        worker_id = job.worker
        report = late_outcomes.of_last_attempts([job.id]).get(job.id)
        active = bool(job.owner_may_be_active and not report)
    doubted = events.filter(kind=Kind.STEP_CHECKED, detail="unknown")
    return Evidence(
        step=step,
        steps_open=sum(1 for each in unanswered if not each.finished_at),
        worker_id=worker_id,
        worker=snapshot.worker(worker_id),
        late_outcomes=list(events.filter(kind=Kind.LATE_OUTCOME, token=token)[:_MOST_LATE_OUTCOMES]),
        report=report,
        owner_may_be_active=active,
        cancel=events.filter(kind=Kind.CANCEL_REQUESTED).last() if job.cancel_requested else None,
        check=doubted.filter(step=step.name, at__gte=step.started_at).last() if step else None,
    )
