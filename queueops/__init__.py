"""A durable job queue in your Django database. This module can be imported before Django is set up."""

from typing import TYPE_CHECKING, Any

from queueops.context import Context
from queueops.declare import Task, task
from queueops.exceptions import (
    Aborted,
    Discard,
    GiveUp,
    IdempotencyConflict,
    InvalidJob,
    InvalidTransition,
    JobFailed,
    NotHappened,
    OwnerMayBeActive,
    PermanentError,
    Retry,
    Snooze,
    StepError,
    Suspended,
    UncertainOutcome,
)

__version__ = "0.3.0"

__all__ = [
    "Aborted",
    "Context",
    "Discard",
    "GiveUp",
    "IdempotencyConflict",
    "InvalidJob",
    "InvalidTransition",
    "JobFailed",
    "NotHappened",
    "OwnerMayBeActive",
    "PermanentError",
    "Retry",
    "Snooze",
    "StepError",
    "Suspended",
    "Task",
    "UncertainOutcome",
    "abatch",
    "aenqueue",
    "aget_job",
    "asend",
    "batch",
    "cancel",
    "complete",
    "correct_step",
    "enqueue",
    "enqueue_many",
    "get_job",
    "get_task",
    "pause",
    "requeue",
    "resume",
    "run_now",
    "schedule",
    "send",
    "task",
    "unschedule",
]

if TYPE_CHECKING:
    from queueops.api import (
        abatch,
        aenqueue,
        aget_job,
        asend,
        batch,
        cancel,
        complete,
        correct_step,
        enqueue,
        enqueue_many,
        get_job,
        get_task,
        pause,
        requeue,
        resume,
        run_now,
        schedule,
        send,
        unschedule,
    )
else:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'queueops' has no attribute {name!r}")
        from queueops import api

        return getattr(api, name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
