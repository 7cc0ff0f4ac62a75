"""The functions of the public API. They need Django to be set up, so ``queueops`` imports them on first use."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from asgiref.sync import sync_to_async

from queueops import registry
from queueops.context.base import current
from queueops.declare import Task
from queueops.exceptions import InvalidJob
from queueops.models import Batch, Job
from queueops.recurring import schedule as schedule
from queueops.recurring import unschedule as unschedule
from queueops.rules import options, payloads
from queueops.rules.declarations import Duration
from queueops.rules.requests import Request
from queueops.store import batch_actions, batches, sending
from queueops.store import enqueue as store
from queueops.store.operate import complete as complete
from queueops.store.operate import correct_step as correct_step
from queueops.store.operate import requeue as requeue
from queueops.store.operate import run_now as run_now
from queueops.store.queues import pause as pause
from queueops.store.queues import resume as resume

cancel = batch_actions.cancel_job


def get_task(name: str) -> Task[..., Any]:
    """The task of that name or, if this process does not know it, a stand-in with the default options."""
    return registry.find_available(options.task_name(name)) or Task(None, {"name": name})


def enqueue(
    task: str | Task[..., Any],
    kwargs: Mapping[str, Any] | None = None,
    *,
    args: Sequence[Any] = (),
    key: str | None = None,
    queue_name: str | None = None,
    priority: int | None = None,
    run_after: datetime | Duration | None = None,
    max_attempts: int | None = None,
    meta: Mapping[str, Any] | None = None,
    expires: datetime | Duration | None = None,
    actor: str = "",
    note: str = "",
) -> Job:
    """Store a job, naming its task. ``actor`` and ``note`` go on its first event."""
    if not isinstance(kwargs, Mapping | None):
        raise InvalidJob(f"The payload must be a dict of keyword arguments, not of type {type(kwargs).__name__}.")
    if not isinstance(args, list | tuple):
        raise InvalidJob(f"args must be a list or a tuple, not of type {type(args).__name__}.")
    found = task if isinstance(task, Task) else get_task(task)
    found = found.using(
        key=key, queue_name=queue_name, priority=priority, run_after=run_after, max_attempts=max_attempts,
        meta=meta, expires=expires,
    )  # fmt: skip
    return store.enqueue(found.request(args, kwargs or {}, own_errors=True), actor=actor, note=note)


def enqueue_many(
    requests: Iterable[Request], *, actor: str = "", note: str = "", on_stored: Callable[[int], object] | None = None
) -> list[int]:
    """Store what ``task.prepare()`` made, all or nothing, and return the ids in order.

    ``on_stored`` is called with the size of each batch, for a progress bar.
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
    """Store what ``task.prepare()`` made as one batch, all or nothing. It joins the caller's transaction.

    ``then`` runs once every member has ended. If any did not complete, it is dead instead, unless ``allow_failures``.
    """
    name = "" if name in ("", None) else options.name("The batch's name", name, 255)
    if creator := current.get():
        name = creator.mask.cut(name, 255)
    return batches.create(requests, name, then, bool(allow_failures), actor, note)


def send(job_id: int, name: str, value: Any = None, *, actor: str = "", note: str = "") -> Job:
    """Give the job the value that its ``context.receive(name)`` returns. It joins the caller's transaction.

    The value may come before the job asks for it. Sending the same value again changes nothing.
    """
    sender = current.get()
    secrets = sender.mask.secrets_in(f"{name} {payloads.encode_value(value)} {note}") if sender else set()
    return sending.send(job_id, name, value, actor=actor, note=note, secrets=secrets)


aenqueue = sync_to_async(enqueue)
abatch = sync_to_async(batch)
asend = sync_to_async(send)


def _only_requests(requests: Iterable[object]) -> Iterator[Request]:
    for position, request in enumerate(requests):
        if not isinstance(request, Request):
            kind = type(request).__name__
            raise InvalidJob(f"Item {position} is of type {kind}; enqueue_many takes what task.prepare() returns.")
        yield request
