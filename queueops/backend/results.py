"""A job and its events, told as a ``TaskResult``."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from django.db.models import Q

from queueops.backend.framework import Framework, Task, TaskError, TaskResult, framework_of
from queueops.rules.failures import raised
from queueops.rules.states import WAITING, Kind, State

if TYPE_CHECKING:
    from queueops.models import Event, Job

_STATUS: dict[str, str] = {
    **dict.fromkeys(WAITING, "READY"),
    State.RUNNING: "RUNNING",
    State.COMPLETED: "SUCCESSFUL",
    **dict.fromkeys((State.DEAD, State.QUARANTINED, State.CANCELLED), "FAILED"),
}


def history(job: "Job") -> "list[Event]":
    """The events that a result is made of: each start and each failure, of the attempts that count."""
    from queueops.models import Event
    from queueops.store import db

    telling = Q(kind=Kind.CLAIMED) | Q(state=State.CANCELLED) | ~Q(reason="")
    events = list(db.rows(Event).filter(telling, job_id=job.id))
    given_back = {event.token for event in events if event.kind == Kind.GIVEN_BACK}
    return [event for event in events if event.token not in given_back]


def result_of(task: "Task[..., Any]", job: "Job", events: "Sequence[Event]") -> "TaskResult[..., Any]":
    starts = [event for event in events if event.kind == Kind.CLAIMED]
    framework = framework_of(task)
    result: TaskResult[..., Any] = framework.result(
        task=task,
        id=str(job.id),
        status=framework.status[_STATUS[job.state]],
        enqueued_at=job.enqueued_at,
        started_at=starts[0].at if starts else None,
        last_attempted_at=starts[-1].at if starts else None,
        finished_at=job.finished_at,
        args=job.args,
        kwargs=job.kwargs,
        backend=job.backend or task.backend,
        errors=[_error_of(framework, event) for event in events if event.kind != Kind.CLAIMED],
        worker_ids=[event.actor for event in starts],
    )
    object.__setattr__(result, "_return_value", job.result)
    return result


def as_enqueued(task: "Task[..., Any]", job: "Job") -> "Task[..., Any]":
    """The task with the job's options. ``using()`` would refuse a queue that has since left the settings."""
    run_after = None if job.run_after == job.enqueued_at else job.run_after
    changes: dict[str, Any] = {"queue_name": job.queue, "priority": job.priority, "run_after": run_after}
    changes["backend"] = job.backend or task.backend
    changed = object.__new__(type(task))
    for field in dataclasses.fields(task):
        object.__setattr__(changed, field.name, changes.get(field.name, getattr(task, field.name)))
    return changed


def _error_of(framework: Framework, event: "Event") -> TaskError:
    if event.state == State.CANCELLED and not event.reason:
        by = f" by {event.actor}" if event.actor and not event.token else ""
        said = f"Cancelled{by}. {event.note}"
        return framework.error(exception_class_path=raised.ABORTED, traceback=f"{event.detail}\n{said}".strip())
    path = event.exception or raised.stand_in_for(event.reason)
    # A traceback is stored without the newline that ends it in Python, and so in the framework's other backends.
    return framework.error(exception_class_path=path, traceback=f"{event.detail}\n" if event.detail else event.note)
