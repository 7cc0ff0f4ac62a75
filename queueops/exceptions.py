"""Every exception that queueops raises, or gives a meaning to when a handler raises it."""

from datetime import timedelta
from enum import StrEnum, auto
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from queueops.models import Job


class InvalidJob(ValueError):
    """A payload or an option cannot be accepted. No job was created."""


class IdempotencyConflict(Exception):
    """The key already belongs to a different request."""


class TransitionCode(StrEnum):
    """Why an action was refused."""

    STEP_UNANSWERED = auto()
    SEVERAL_OPEN_STEPS = auto()
    NO_OPEN_STEP = auto()
    RESULT_WITHOUT_HAPPENED = auto()
    OWNER_MAY_BE_ACTIVE = auto()
    REPORTED_OTHERWISE = auto()
    CANCEL_REQUESTED = auto()
    BEING_CANCELLED = auto()
    LEFT_BEHIND = auto()


class InvalidTransition(Exception):
    """The job does not exist, or is not in a state that allows the action. Nothing was changed."""

    # Where the remedy is an argument, the message is `problem` and then `advice` for a Python caller. `code` names
    # the case, so that an interface with other spellings can follow `problem` with advice of its own.
    def __init__(self, problem: str = "", advice: str = "", *, code: TransitionCode | None = None) -> None:
        super().__init__(f"{problem} {advice}" if advice else problem)
        self.problem, self.code = problem, code


class OwnerMayBeActive(InvalidTransition):
    """The former owner may still be doing the work, so running it again needs `force=True`."""


class StepError(RuntimeError):
    """A step was used where it could not keep its promise. It did not start."""


class NotHappened(Exception):
    """Raise it in a step's `check` when the side effect is known not to have happened."""


class PermanentError(Exception):
    """Raise it in a handler when a person must look: the job is quarantined, and its batch or workflow waits.

    For an ordinary failure that no retry can mend, raise `GiveUp`.
    """


class UncertainOutcome(Exception):
    """Raise it in a handler when a side effect may or may not have happened: the job is quarantined at once."""


class GiveUp(Exception):
    """Raise it in a handler when no retry can help: the job is a dead letter at once."""


class ArgumentsDoNotFit(GiveUp):
    """A job's stored arguments do not fit its typed task, so the handler was not called."""


class LimitReached(StepError, GiveUp):
    """A workflow has too many steps, or is nested too deeply. No retry can help."""


class Discard(Exception):
    """Raise it in a handler for an ending that is expected: the job is cancelled, and nobody is alerted."""


class Retry(Exception):
    """Raise it in a handler to try again, whatever `retry_on` says. Without `after`, the usual backoff applies."""

    def __init__(self, message: str = "", *, after: float | timedelta | None = None) -> None:
        from queueops.rules.options import duration  # it imports this module

        if isinstance(message, int | float | timedelta):
            raise InvalidJob(f"Retry takes its delay by keyword: Retry(after={message!r}).")
        self.after = None if after is None else duration("Retry's delay", after)
        super().__init__(message or ("" if self.after is None else f"after {self.after:g} s"))


class JobFailed(Exception):
    """The job whose result was asked for is dead, cancelled or quarantined.

    Attributes:
        job (Job): That job.
        exception_type (str): The dotted path of what it raised, such as `"builtins.ValueError"`. It is
            `"builtins.TimeoutError"` after a timeout, and `"queueops.exceptions.Aborted"` after a crash or a cancel.
        message (str): That exception's message, masked and cut to 2,000 characters, or else a sentence on the ending.
    """

    def __init__(self, summary: str, job: "Job", exception_type: str = "", message: str = "") -> None:
        super().__init__(summary, job)  # both, so that it can be pickled
        self.job = job
        self.exception_type = exception_type
        self.message = message

    def __str__(self) -> str:
        return str(self.args[0])


class Snooze(Exception):
    """Raise it in a handler to run again after `seconds` without using up an attempt."""

    def __init__(self, seconds: float | timedelta) -> None:
        from queueops.rules.options import duration  # it imports this module

        self.seconds = duration("Snooze's delay", seconds)
        super().__init__(self.seconds)


class Suspended(BaseException):
    """The job waits, and its handler is left. Not an `Exception`, so that `except Exception` lets it through."""


class Aborted(BaseException):
    """The worker asks the handler to stop. Not an `Exception`, so that `except Exception` lets it through."""
