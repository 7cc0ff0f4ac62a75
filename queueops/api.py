"""The functions of the public API. They need Django to be set up, so ``queueops`` imports them on first use."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, cast, overload

from asgiref.sync import sync_to_async

from queueops import registry
from queueops.context.base import current
from queueops.control import cancel as cancel
from queueops.control import complete as complete
from queueops.control import correct_step as correct_step
from queueops.control import pause as pause
from queueops.control import requeue as requeue
from queueops.control import resume as resume
from queueops.control import run_now as run_now
from queueops.declare import P, R, Task
from queueops.exceptions import InvalidJob
from queueops.models import Batch, Job
from queueops.queries.jobs import public
from queueops.recurring import schedule as schedule
from queueops.recurring import unschedule as unschedule
from queueops.registry import extensions
from queueops.rules import options
from queueops.rules.arguments import payloads
from queueops.rules.declarations import DjangoTask, Duration, is_django_task
from queueops.rules.requests import Request
from queueops.rules.tenants import Tenant
from queueops.store.batches import new_batches
from queueops.store.jobs import enqueue as store
from queueops.store.steps import sending


@overload
def get_task(name: Task[P, R] | DjangoTask[P, R]) -> Task[P, R]: ...
@overload
def get_task(name: str) -> Task[..., Any]: ...
def get_task(name: str | Task[..., Any] | DjangoTask[..., Any]) -> Task[..., Any]:
    """The task of that name or, if this process does not know it, a stand-in with the default options.

    It also takes a task of `django.tasks` or of Celery, and so gives that `using(key=...)` and `prepare`.
    """
    if isinstance(name, Task):
        return name
    if is_django_task(name):
        from queueops import backend  # needs django.tasks, which Django 5.2 has only with the backport

        return backend.as_ours(cast(Any, name))
    checked = options.task_name(extensions.name_of(name) or name)
    return registry.find_available(checked) or Task(None, {"name": checked})


def get_job(public_id: str) -> Job:
    """The job that has this `public_id`. It is safe to pass whatever a visitor has sent.

    Raises:
        Job.DoesNotExist: It is anything but a job's public id, or that job has been pruned.
    """
    return public.job(public_id)


def enqueue(
    task: str | Task[..., Any] | DjangoTask[..., Any],
    kwargs: Mapping[str, Any] | None = None,
    *,
    args: Sequence[Any] = (),
    key: str | None = None,
    queue_name: str | None = None,
    priority: int | None = None,
    run_after: datetime | Duration | None = None,
    max_attempts: int | None = None,
    tenant: Tenant | None = None,
    meta: Mapping[str, Any] | None = None,
    expires: datetime | Duration | None = None,
    actor: str = "",
    note: str = "",
) -> Job:
    """Store a job of a task that is given by its name, with the keyword arguments in `kwargs`.

    This process need not have the task's code. The options are those of `Task.using`, and it returns and raises what
    `Task.enqueue` does. `actor` and `note` go on the job's timeline.
    """
    if not isinstance(kwargs, Mapping | None):
        raise InvalidJob(f"The payload must be a dict of keyword arguments, not of type {type(kwargs).__name__}.")
    if not isinstance(args, list | tuple):
        raise InvalidJob(f"args must be a list or a tuple, not of type {type(args).__name__}.")
    found = get_task(task).using(
        key=key, queue_name=queue_name, priority=priority, run_after=run_after, max_attempts=max_attempts,
        tenant=tenant, meta=meta, expires=expires,
    )  # fmt: skip
    return store.enqueue(found.request(args, kwargs or {}, own_errors=True), actor=actor, note=note)


def enqueue_many(
    requests: Iterable[Request], *, actor: str = "", note: str = "", on_stored: Callable[[int], object] | None = None
) -> list[int]:
    """Store many jobs at once, all or none, in your transaction. Returns their ids, in order.

    Args:
        requests: What `task.prepare()` made. They are read into a temporary file first, so any number will do.
        actor: Who does it, for the timelines.
        note: Why.
        on_stored: For a progress bar: it is called with the size of each part that has been stored.

    Raises:
        InvalidJob: An item is no request.
        IdempotencyConflict: A key belongs to another request.
    """
    return store.enqueue_many(_only_requests(requests), actor=actor, note=note, on_stored=on_stored)


def batch(
    requests: Iterable[Request],
    name: str = "",
    then: Request | None = None,
    allow_failures: bool = False,
    *,
    actor: str = "",
    note: str = "",
) -> Batch:
    """Store many jobs that count as one, all or none, in your transaction. Returns the `Batch`.

    Args:
        requests: What `task.prepare()` made, one for each member.
        name: For the dashboard.
        then: A job to run once every member has ended. It reads the batch as `context.batch`.
        allow_failures: Run `then` even if some members did not complete. Otherwise it is dead then.
        actor: Who does it, for the timelines.
        note: Why.

    Raises:
        InvalidJob: A request has a key, or its task is unique.
    """
    name = "" if name in ("", None) else options.name("The batch's name", name, 255)
    if creator := current.get():
        name = creator.mask.cut(name, 255)
    return new_batches.create(requests, name, then, bool(allow_failures), actor, note)


def send(job_id: int, name: str, value: Any = None, *, actor: str = "", note: str = "") -> Job:
    """Give a job the JSON value that its `context.receive(name)` returns, in your transaction. Returns the job.

    The value may come before the job asks for it. Sending the same value again changes nothing.

    Raises:
        IdempotencyConflict: Another value was sent under that name.
        InvalidTransition: The wait has timed out, or the job is completed or cancelled.
    """
    sender = current.get()
    secrets = sender.mask.secrets_in(f"{name} {payloads.encode_value(value)} {note}") if sender else set()
    return sending.send(job_id, name, value, actor=actor, note=note, secrets=secrets)


aenqueue = sync_to_async(enqueue)
"""`enqueue` for async code."""
aget_job = sync_to_async(get_job)
"""`get_job` for async code."""
abatch = sync_to_async(batch)
"""`batch` for async code."""
asend = sync_to_async(send)
"""`send` for async code."""


def _only_requests(requests: Iterable[object]) -> Iterator[Request]:
    for position, request in enumerate(requests):
        if not isinstance(request, Request):
            kind = type(request).__name__
            raise InvalidJob(f"Item {position} is of type {kind}; enqueue_many takes what task.prepare() returns.")
        yield request
