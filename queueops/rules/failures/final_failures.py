"""A job that has just become dead or quarantined, as an error tracker is told of it."""

from typing import NamedTuple, Protocol, runtime_checkable

from queueops.rules.failures.endings import Outcome
from queueops.rules.states import State

ABOUT_A_JOB = "queueops_about_a_job"  # an attribute of the log records that tell how attempts have ended


class FinalFailure(NamedTuple):
    """What an error tracker is told. The texts are masked, except for ``meta``."""

    job_id: int
    task: str
    state: State
    outcome: Outcome
    queue: str | None = None  # Recovery knows neither the queue nor the attempt.
    attempt: int | None = None
    tracker_event: str | None = None  # JSON, which the middleware gathered while it had the exception
    meta: str | None = None  # unmasked, for the trace that it names


@runtime_checkable
class ErrorTracker(Protocol):
    """A middleware that hears of each final failure once, in the worker that has stored it."""

    def report_final_failure(self, failure: FinalFailure) -> None: ...
