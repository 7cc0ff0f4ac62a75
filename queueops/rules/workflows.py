"""The words and the limits of batches and workflows."""

from enum import StrEnum, auto

from queueops.exceptions import InvalidJob
from queueops.rules.requests import Request
from queueops.rules.states import State

MAX_STEPS = 1000  # in one job, not counting those of `once`
MAX_DEPTH = 20  # batches inside each other
THEN = ""  # the name of the step in which a `then` job waits for its batch; no handler can choose it


class StepKind(StrEnum):
    """The call that made a step. A step of ``context.once`` has no kind."""

    CHECKPOINT = auto()
    GATHER = auto()
    RUN = auto()
    RECEIVE = auto()
    SUSPEND = auto()
    THEN = auto()
    ITERATE = auto()


WAITS = (StepKind.GATHER, StepKind.RUN, StepKind.RECEIVE, StepKind.SUSPEND)


class Failure(StrEnum):
    """Why a step raises instead of returning."""

    KEPT = auto()  # The step's function raised, and the handler caught that and went on to another step.
    RAISED = auto()  # by a `run` whose job did not complete, or a `receive` that timed out
    UNCAUGHT = auto()  # like RAISED, but the job died of the exception, so a requeue waits again


class Standing(StrEnum):
    """How a member counts in its batch."""

    PENDING = auto()
    COMPLETED = auto()
    FAILED = auto()


class BatchAction(StrEnum):
    CANCEL = auto()
    RETRY = auto()


def too_many_steps(job_id: int, name: str) -> str:
    return (
        f"Step {name!r} is one too many: job {job_id} has {MAX_STEPS:,} checkpoints and waits, which is the limit. "
        "Gather many jobs in one step, or let the job enqueue its successor and return. "
        "A step's name must be the same in every attempt."
    )


def standing_of(state: str) -> Standing:
    if state == State.COMPLETED:
        return Standing.COMPLETED
    return Standing.FAILED if state in (State.DEAD, State.CANCELLED) else Standing.PENDING


def check_own_job(what: str, request: object) -> Request:
    """Refuse a request that could turn out to be an existing job: a batch's jobs belong to it alone."""
    if not isinstance(request, Request):
        raise InvalidJob(f"{what} is of type {type(request).__name__}; pass what task.prepare() returns.")
    if request.key is not None:
        raise InvalidJob(f"{what}, {request.task}, has a key. A batch makes jobs of its own, so they can have none.")
    if request.flow and request.flow.unique:
        raise InvalidJob(f"{what}, {request.task}, is unique or debounced. A batch's jobs cannot be merged.")
    return request
