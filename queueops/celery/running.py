"""Run one attempt at a Celery task, with Celery's own tracer, and turn what comes of it into an outcome."""

import functools
import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, NoReturn

from celery import signals, states
from celery.app import trace
from celery.app.task import Context
from celery.exceptions import Reject
from celery.result import denied_join_result
from celery.utils.nodenames import default_nodename

from queueops.celery import messages, soft_time_limit, tasks, transport
from queueops.celery.messages import Body, Envelope
from queueops.celery.ongoing import FOLLOWS, Ongoing, ongoing
from queueops.context.inner import InnerContext
from queueops.display.jobs import payloads
from queueops.exceptions import Discard, GiveUp, Retry
from queueops.models import Job
from queueops.recurring.definitions import with_secrets_of
from queueops.rules.foreign import Resend
from queueops.rules.states import State
from queueops.rules.text import message_of
from queueops.store import db
from queueops.store.records import Claim

HOSTNAME = default_nodename(None)

_accepted = functools.cache(messages.accepted_by)


def run(task: Any, context: InnerContext, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Returns the result for the job, or raises."""
    claim = context.claim
    try:
        envelope = _envelope(claim, kwargs)
        body = envelope.body(args, kwargs, _accepted(task.app) if claim.envelope else [messages.JSON])
    except Exception as error:
        raise tasks.undecodable(error) from error
    # A requeue starts the attempts again, and so the retries too.
    retries = min(envelope.headers.get("retries") or 0, envelope.first_retries + claim.attempt - 1)
    is_redelivered = claim.attempt - 1 > retries - envelope.first_retries  # Some attempt has ended without a retry.
    request = request_of(envelope, body, retries=retries, redelivered=is_redelivered)
    _mark_followers(body, claim.job_id)

    attempt = Ongoing(task.app, context, envelope, retries)
    tracer = _tracer_for(task)
    with _in_force(attempt), soft_time_limit.after(envelope.time_limits[1] or task.soft_time_limit):
        traced = tracer(request["id"], body.args, body.kwargs, request)
        if traced.info and traced.info.state == states.REJECTED and not traced.info.retval.requeue:
            _fail_as_rejected(task, request, traced.info.retval)

    if attempt.retry:
        _retry(attempt, traced.info)
    if traced.info:
        _raise(attempt, traced.info.state, traced.info.retval)
    sequel = attempt.sequel(State.COMPLETED, with_followers=True)
    needs_no_sequel = not any([*sequel[1:], *body.canvas.values(), tasks.stores_results_elsewhere(task.app)])
    context.sequel = None if needs_no_sequel else sequel
    is_ignored = task.ignore_result if request.get("ignore_result") is None else request["ignore_result"]
    if is_ignored or traced.retval is None:
        return None
    return messages.as_json(task.backend.prepare_value(traced.retval))


def _build_tracer(task: Any) -> Any:
    # By way of its module, where Sentry puts a wrapper in its place.
    return trace.build_tracer(task.name, task, task.app.loader, HOSTNAME, app=task.app)


_tracer_for = _build_tracer


def keep_tracers() -> None:
    """For an executor. A test gets a new tracer each time, since it may have mocked the task's code."""
    global _tracer_for
    _tracer_for = functools.cache(_build_tracer)


def request_of(envelope: Envelope, body: Body, *, retries: int, redelivered: bool = False) -> dict[str, Any]:
    """What a task gets as ``self.request``."""
    properties = envelope.properties
    delivery_info = {
        "exchange": envelope.exchange,
        "routing_key": envelope.routing_key,
        "priority": properties.get("priority"),
        "redelivered": redelivered,
    }
    return {
        **envelope.headers,
        **body.canvas,
        "args": body.args,
        "kwargs": body.kwargs,
        "retries": retries,
        "properties": properties,
        "reply_to": properties.get("reply_to"),
        "correlation_id": properties.get("correlation_id"),
        "delivery_info": delivery_info,
        "hostname": HOSTNAME,
        "is_eager": False,
    }


def custom_headers(envelope: Envelope) -> dict[str, Any]:
    """Those of the project's own, which may say whose task it is."""
    return dict(Context(envelope.headers).headers or {})


def _envelope(claim: Claim, kwargs: Mapping[str, Any]) -> Envelope:
    """A job that was not sent by Celery has none, and gets a plain one."""
    if claim.envelope:
        return Envelope.decode(claim.envelope)
    task_id = str(uuid.uuid5(uuid.NAMESPACE_OID, claim.key))
    headers = {"lang": "py", "task": claim.task, "id": task_id, "root_id": task_id}
    if claim.task == tasks.FOLLOW_UP:
        ended = db.rows(Job).filter(id=kwargs["job_id"]).values_list("envelope", flat=True).first()
        with suppress(Exception):  # That may be why it is dead.
            headers = custom_headers(Envelope.decode(ended or "")) | headers
    return Envelope(headers, properties={}, exchange="", routing_key=claim.queue)


def _mark_followers(body: Body, job_id: int) -> None:
    next_in_chain = (body.canvas.get("chain") or [])[-1:]
    for signature in [*(body.canvas.get("callbacks") or ()), *next_in_chain]:
        signature.setdefault("options", {})[FOLLOWS] = job_id


@contextmanager
def _in_force(attempt: Ongoing) -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(ongoing.reset, ongoing.set(attempt))
        stack.callback(transport.interceptor.reset, transport.interceptor.set(attempt.intercept))
        if threading.current_thread() is threading.main_thread():  # Celery keeps this for the whole process.
            stack.enter_context(denied_join_result())
        yield


def _fail_as_rejected(task: Any, request: dict[str, Any], error: Reject) -> None:
    """The tracer leaves this to Celery's worker."""
    stores = not task.ignore_result or task.store_errors_even_if_ignored
    task.backend.mark_as_failure(request["id"], error, request=Context(request), store_result=stores)
    about = {"task_id": request["id"], "args": request["args"], "kwargs": request["kwargs"]}
    signals.task_failure.send(sender=task, exception=error, traceback=None, einfo=None, **about)


def _retry(attempt: Ongoing, info: Any) -> NoReturn:
    """The retry has been sent, so it stands even if the task then returned, as after ``throw=False``."""
    request, envelope, context = attempt.retry, attempt.retry_envelope, attempt.context
    assert request and envelope
    claim = context.claim
    spare = 1 if claim.on_crash == "retry" else 0  # for a crash
    max_attempts = max(claim.max_attempts, claim.attempt + 1 + spare)
    has_new_expiry = envelope.headers.get("expires") != attempt.envelope.headers.get("expires")
    resend = Resend(
        request._replace(meta=with_secrets_of(request.meta, claim.meta)),
        max_attempts,
        envelope.time("expires", attempt.app) if has_new_expiry else None,
        _note_on_arguments(context, request.payload),
    )
    context.sequel = attempt.sequel(State.SCHEDULED, with_followers=False)._replace(resend=resend)

    eta = envelope.time("eta", attempt.app)
    delay = max((eta - datetime.now(UTC)).total_seconds(), 0) if eta else 0
    if not (info and info.state == states.RETRY):
        raise Retry("The task has asked for a retry, and then gone on.", after=delay)
    asked = info.retval
    raise Retry(after=delay) from asked.exc or asked.__context__ or asked


def _note_on_arguments(context: InnerContext, next_payload: str) -> str:
    """The job will show only the new ones."""
    if next_payload == context.claim.payload:
        return ""
    return f"The retry has other arguments. This attempt had: {payloads.as_call(context.mask)}"


def _raise(attempt: Ongoing, state: str, error: Any) -> NoReturn:
    if state == states.IGNORED:
        error = Discard(message_of(error) or "The task raised Ignore.").with_traceback(error.__traceback__)
    elif state == states.REJECTED and error.requeue:
        # At once, as a broker would. But a task that goes on rejecting itself backs off.
        is_first = attempt.context.attempt == 1
        raise Retry("The task was rejected, to be requeued.", after=0 if is_first else None) from error
    elif state == states.RETRY and attempt.has_sent_itself:
        error = Discard("Its retry was sent as another job.")
    elif state == states.RETRY:
        raise GiveUp("The task raised Retry, but sent no retry. Use self.retry().") from error

    ending = attempt.context.state_after(error)
    if ending in (State.DEAD, State.CANCELLED):
        attempt.context.sequel = attempt.sequel(ending, with_followers=state == states.IGNORED)
    raise error
