"""What a job has raised, as ``JobFailed`` and the results of ``django.tasks`` tell it."""

import json
from typing import NamedTuple

from queueops.rules.states import Reason, State

# Callers get the name of an exception also where the handler raised none.
_STAND_INS: dict[str, str] = {
    Reason.ERROR: "builtins.Exception",
    Reason.TIMEOUT: "builtins.TimeoutError",
    Reason.DISCARDED: "builtins.TimeoutError",
    Reason.EXPIRED: "builtins.TimeoutError",
    Reason.BATCH_FAILED: "queueops.exceptions.JobFailed",
    Reason.UNKNOWN_TASK: "builtins.ImportError",
    Reason.PERMANENT: "queueops.exceptions.PermanentError",
    Reason.UNCERTAIN: "queueops.exceptions.UncertainOutcome",
    Reason.RESTORED: "queueops.exceptions.UncertainOutcome",
    Reason.BAD_RESULT: "queueops.exceptions.InvalidJob",
}
ABORTED = "queueops.exceptions.Aborted"  # crashed, interrupted or cancelled


class Raised(NamedTuple):
    exception_type: str  # a dotted path
    message: str


CANCELLED = Raised(ABORTED, "It was cancelled.")


def stand_in_for(reason: str) -> str:
    return _STAND_INS.get(reason, ABORTED)


def of_ending(state: str, reason: str, raised_json: str | None, exception: str | None, note: str) -> Raised:
    """From the columns of the event with which a job ended. One of an earlier release has no ``raised_json``."""
    if state == State.CANCELLED and not reason:
        return CANCELLED
    if raised_json:
        return Raised(*json.loads(raised_json))
    return Raised(exception or stand_in_for(reason), note)
