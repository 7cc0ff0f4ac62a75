"""Do for an ending that the tracer has not seen what it would have done: after a crash, a time limit or a person."""

import logging
from contextlib import suppress
from typing import Any

from billiard.einfo import ExceptionInfo
from celery import signals, states
from celery.app.task import Context
from celery.exceptions import WorkerLostError
from kombu.utils import json as kombu_json

from queueops.celery import messages, running, task_states
from queueops.celery.messages import Body, Envelope
from queueops.celery.ongoing import ongoing
from queueops.masking import mask_of
from queueops.models import Event, Job
from queueops.rules.states import Kind, Reason, State
from queueops.store import db

logger = logging.getLogger("queueops.celery")

_GIVEN_UP = "discarded from quarantine"  # a failure, as a lost worker is in Celery


def follow_up(task: Any, job_id: int) -> None:
    """Pass a job's ending on to its result, its links, its chain and its chord."""
    attempt = ongoing.get()
    assert attempt
    job = db.rows(Job).filter(id=job_id).first()
    ending = _ending(job_id, hook_id=attempt.context.job_id)  # Second, so that a requeue in between is seen.
    request = _request(task.app, job) if job and ending else None
    if not (job and request):
        return
    attempt.is_ending = True
    attempt.owner_id = job_id
    attempt.context.has_read(mask_of(job))

    app = task.app
    its_task = app.tasks.get(job.task)
    backend = its_task.backend if its_task else app.backend
    is_ignored = request.ignore_result
    if is_ignored is None and its_task:
        is_ignored = its_task.ignore_result
    if ending == State.COMPLETED:
        result = kombu_json.loads(job.result_json or "null")
        _send_followers(app, request, result)
        backend.mark_as_done(request.id, result, request, not is_ignored)
        return

    error = task_states.exception_for(job)
    if ending == _GIVEN_UP:
        error = WorkerLostError(f"Job {job.id} was quarantined, and has been discarded.")
    stores = not is_ignored or app.conf.task_store_errors_even_if_ignored
    if ending == State.QUARANTINED:  # Its chain, its chord and its error links wait for a person's answer.
        backend.store_result(request.id, error, states.FAILURE, request=request)
    elif ending == State.CANCELLED:
        # Unlike mark_as_revoked, this reaches the rest of its chain, for which a chord may be waiting.
        backend.mark_as_failure(request.id, error, None, request, stores, call_errbacks=False, state=states.REVOKED)
        expired = job.reason == Reason.EXPIRED
        signals.task_revoked.send(its_task, request=request, terminated=False, signum=None, expired=expired)
    else:
        backend.mark_as_failure(request.id, error, job.error, request, stores)
        if its_task:
            _tell_of_failure(its_task, request, error)


def _ending(job_id: int, hook_id: int) -> str | None:
    """The state for which this hook was enqueued. None if the job has been requeued since."""
    events = db.rows(Event).filter(job_id=job_id)
    enqueued = events.filter(kind=Kind.HOOK_ENQUEUED, detail=str(hook_id)).values_list("id", flat=True).first()
    if enqueued is None or events.filter(kind=Kind.REQUEUED, id__gt=enqueued).exists():
        return None
    changes = events.filter(id__lt=enqueued).exclude(state="").order_by("-id").values_list("state", flat=True)
    last, *before = changes[:2]
    return _GIVEN_UP if (before, last) == ([State.QUARANTINED], State.CANCELLED) else last


def _request(app: Any, job: Job) -> Any:
    """None if not even the task's id can be read."""
    try:
        envelope = Envelope.decode(job.envelope or "")
    except Exception:
        return None
    body = Body([], {}, {})
    with suppress(Exception):  # The job may be dead of that.
        args, kwargs = kombu_json.loads(job.payload)
        body = Body(args, kwargs, {})
    with suppress(Exception):
        body = envelope.body(body.args, body.kwargs, messages.accepted_by(app))
    return Context(running.request_of(envelope, body, retries=envelope.headers.get("retries") or 0))


def _send_followers(app: Any, request: Any, result: Any) -> None:
    lineage = {"parent_id": request.id, "root_id": request.root_id or request.id}
    for callback in request.callbacks or ():
        app.signature(callback).apply_async((result,), **lineage)
    if request.chain:
        app.signature(request.chain[-1]).apply_async((result,), chain=request.chain[:-1], **lineage)


def _tell_of_failure(task: Any, request: Any, error: Exception) -> None:
    try:
        raise error
    except Exception:
        info = ExceptionInfo()
    task.request_stack.push(request)
    try:
        try:
            task.on_failure(error, request.id, request.args, request.kwargs, info)
        except Exception:  # Its chord and its error links must hear of the failure all the same.
            logger.exception("on_failure of %s has failed.", task.name)
        about = {"task_id": request.id, "args": request.args, "kwargs": request.kwargs}
        signals.task_failure.send(sender=task, exception=error, traceback=error.__traceback__, einfo=info, **about)
    finally:
        task.request_stack.pop()
