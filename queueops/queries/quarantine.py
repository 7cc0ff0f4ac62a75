"""What is known about a quarantined job."""

from collections.abc import Iterable
from dataclasses import dataclass

from queueops.models import Event, Job, Step
from queueops.queries.snapshot import Snapshot
from queueops.queries.workers import JudgedWorker
from queueops.rules.states import Kind, Reason
from queueops.store import db

_MOST_LATE_OUTCOMES = 10


@dataclass(frozen=True)
class Evidence:
    step: Step | None  # the one that an answer is about
    steps_open: int
    worker_id: str  # of the worker that last ran it; empty if none did
    worker: JudgedWorker | None  # None if that is no longer registered
    late_outcomes: list[Event]

    @property
    def handler_ended(self) -> bool:
        return bool(self.step and (self.step.owner_left or self.step.finished_at))

    @property
    def owner_may_be_active(self) -> bool:
        return bool(self.step) and not self.handler_ended


def step_in_question(job: Job, steps: Iterable[Step]) -> Step | None:
    """The first open step or, failing that, the one whose lost result put the job in quarantine."""
    unanswered = [step for step in steps if step.result_json is None]
    still_open = [step for step in unanswered if not step.finished_at]
    return next(iter(still_open or (unanswered if job.reason == Reason.BAD_RESULT else [])), None)


def open_steps(job_ids: list[int]) -> dict[int, str]:
    """The name of each job's first open step, if it has one."""
    steps = db.rows(Step).filter(job_id__in=job_ids, finished_at=None).order_by("-id")
    return dict(steps.values_list("job_id", "name"))


def evidence(job: Job, snapshot: Snapshot) -> Evidence:
    unanswered = list(db.rows(Step).filter(job_id=job.id, result_json=None))
    step = step_in_question(job, unanswered)
    events = db.rows(Event).filter(job_id=job.id)
    # Only the last attempt's: a report from an earlier quarantine says nothing about this one.
    token = step.token if step else events.filter(kind=Kind.CLAIMED).values_list("token", flat=True).last()
    worker_id = step.worker if step else job.worker
    return Evidence(
        step=step,
        steps_open=sum(not each.finished_at for each in unanswered),
        worker_id=worker_id,
        worker=snapshot.worker(worker_id),
        late_outcomes=list(events.filter(kind=Kind.LATE_OUTCOME, token=token)[:_MOST_LATE_OUTCOMES]),
    )
