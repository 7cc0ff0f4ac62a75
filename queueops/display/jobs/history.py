"""A job's state, attempts and steps in words that stay true after it has been requeued or resolved."""

from queueops.models import Job, Step
from queueops.rules.states import FINISHED, STOPPED, WAITING, Reason, State
from queueops.rules.workflows import StepKind

_UNFINISHED_STEP: dict[str, str] = {
    State.RUNNING: "running",
    State.COMPLETED: "closed: job marked completed",
    State.CANCELLED: "closed: job cancelled",
}


def attempt_of(attempt: int, job: Job, earlier: int) -> str:
    """A requeue gives a job its attempts anew, but they are numbered on from the ``earlier`` ones."""
    allowed = f"{attempt} of {job.max_attempts}"
    return f"{earlier + attempt} ({allowed} since it was requeued)" if earlier else allowed


def attempts_made(job: Job, earlier: int) -> str:
    allowed = f"{job.attempts} of {job.max_attempts}"
    return f"{earlier + job.attempts} in all; {allowed} since it was requeued" if earlier else allowed


def step_state(step: Step, job: Job) -> str:
    """Only a step of ``once`` that still waits for an answer is open."""
    if step.kind:
        return _wait_state(step, job)
    if step.finished_at:
        return "failed" if step.failure else "finished"
    if step.has_check and job.state in WAITING:
        return "to be checked"
    return _UNFINISHED_STEP.get(job.state, "open")


def _wait_state(step: Step, job: Job) -> str:
    if step.failure:
        return "timed out" if step.kind == StepKind.RECEIVE else "failed"
    if step.finished_at and step.kind == StepKind.RECEIVE:
        return "received" if step.worker else "sent early"
    if step.finished_at:
        return "finished"
    if job.reason == Reason.BATCH_FAILED and job.awaits == step.name:
        return "failed"
    if job.state in FINISHED:
        return "closed"
    if step.kind == StepKind.ITERATE:
        return _iteration_state(step, job)
    return "sleeping" if step.kind == StepKind.SUSPEND else "waiting"


def _iteration_state(step: Step, job: Job) -> str:
    if job.state == State.RUNNING:
        return "running"
    if job.state in STOPPED:
        return "stopped"
    return "paused" if step.paused_at else "waiting"
