"""A job's attempts and steps in words that stay true after it has been requeued or resolved."""

from queueops.models import Job, Step
from queueops.rules.states import State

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
    """Only a step that still waits for an answer is open."""
    if step.finished_at:
        return "finished"
    return _UNFINISHED_STEP.get(job.state, "open")
