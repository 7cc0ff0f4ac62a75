"""One Sentry event for each job that ends dead or quarantined.

Only the worker knows where a job has really gone, and only it is left after a crash, so it sends them all. Only the
executor has the exception and the scope, so it prepares the event if it can.
"""

import functools
import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import sentry_sdk
from sentry_sdk.envelope import Envelope
from sentry_sdk.scope import add_global_event_processor

from queueops.context import Context
from queueops.context.base import current
from queueops.context.inner import InnerContext, running
from queueops.declare import Task
from queueops.executor.link import WorkerLink
from queueops.middleware import trace_context
from queueops.rules.arguments import payloads
from queueops.rules.arguments.meta import SENTRY_BAGGAGE, SENTRY_TRACE
from queueops.rules.failures.final_failures import ABOUT_A_JOB, FinalFailure
from queueops.rules.secrets.masks import Mask
from queueops.rules.states import STOPPED

if TYPE_CHECKING:
    from sentry_sdk.client import BaseClient
    from sentry_sdk.types import Event, Hint

logger = logging.getLogger("queueops.middleware")

# The SDK calls one of these with each thing that it sends. Which of them it has depends on its version.
_HOOKS = ("before_send", "before_send_transaction", "before_send_log", "before_send_span", "before_send_metric")
_WITH_USERS_TEXT = (
    *("breadcrumbs", "contexts", "exception", "extra", "logentry", "message", "tags", "threads", "user"),
    *("attributes", "body", "name", "spans"),  # of logs, spans and transactions
)
_FLUSH_WITHIN = 2  # seconds


class Sentry:
    """Sends one event for each job that ends dead or quarantined. It needs the extra `sentry`."""

    def __init__(self) -> None:
        _ignore_the_workers_lines_about_jobs()
        _mask_events_outside_around()

    def on_enqueue(self, task: Task[..., Any], meta: dict[str, Any]) -> None:
        if not sentry_sdk.get_client().is_active() or trace_context.is_delayed(task):
            return
        if trace := sentry_sdk.get_traceparent():
            essential = {SENTRY_TRACE: trace}
            whole = essential | {SENTRY_BAGGAGE: sentry_sdk.get_baggage() or ""}
            trace_context.add_what_fits(meta, whole=whole, essential=essential)

    @contextmanager
    def around(self, task: Task[..., Any], context: Context) -> Iterator[None]:
        inner = running()
        with sentry_sdk.isolation_scope() as scope:
            _continue_trace(context.meta)
            scope.clear_breadcrumbs()
            scope.set_transaction_name(task.name, "task")
            scope.set_tags(_tags(task.name, context.job_id, context.queue_name, context.attempt))
            if (client := sentry_sdk.get_client()).is_active():
                scope.set_client(_masking(client, inner))
            try:
                yield
            except BaseException as error:
                self._attempt_ended(inner, error)
                raise
            self._attempt_ended(inner, None)

    def report_final_failure(self, failure: FinalFailure) -> None:
        if failure.tracker_event is None:
            with sentry_sdk.isolation_scope():
                _continue_trace(payloads.decode_meta(failure.meta))
                sentry_sdk.capture_event(_plain_event(failure))
        elif (event := json.loads(failure.tracker_event)) and (transport := sentry_sdk.get_client().transport):
            event.setdefault("tags", {})["queueops.state"] = failure.state.value
            envelope = Envelope(headers={"event_id": event["event_id"]})
            envelope.add_event(event)
            transport.capture_envelope(envelope)
        sentry_sdk.flush(_FLUSH_WITHIN)  # The SDK drops events once a hundred are waiting.

    def _attempt_ended(self, context: InnerContext, error: BaseException | None) -> None:
        try:
            outcome = context.returned if error is None else context.outcome_of(context, error)
            if (state := context.decide(outcome).state) not in STOPPED:
                return
            tracker_event = None if error is None else _prepared_event(error, context)
            if not isinstance(context.link, WorkerLink):  # as in queueops.testing, which has no worker
                claim = context.claim
                self.report_final_failure(
                    FinalFailure(
                        claim.job_id, claim.task, state, outcome, claim.queue, claim.attempt, tracker_event, claim.meta
                    )
                )
            elif tracker_event:
                context.link.keep_tracker_event(context.claim.id, tracker_event)
        except Exception:  # The job's own ending must stand.
            logger.warning("The Sentry event of job %s could not be prepared.", context.job_id, exc_info=True)


def _continue_trace(meta: dict[str, Any]) -> None:
    """For the current scope. A job whose meta names no trace starts a new one."""
    headers = {name: meta[name] for name in (SENTRY_TRACE, SENTRY_BAGGAGE) if isinstance(meta.get(name), str)}
    sentry_sdk.continue_trace(headers)


class _Keep(sentry_sdk.Transport):
    """Keeps an event instead of sending it."""

    event: "Event | None" = None

    def capture_envelope(self, envelope: Envelope) -> None:
        self.event = envelope.get_event() or self.event


def _twin(client: "BaseClient") -> "BaseClient":
    """It shares the client's transport and threads, where ``copy.copy`` would start new ones and never end them."""
    twin = object.__new__(type(client))
    vars(twin).update(vars(client))
    return twin


def _prepared_event(error: BaseException, context: InnerContext) -> str:
    """As JSON, after the project's scrubbing and ``before_send``. It is null if the project does not want it."""
    client, kept = _twin(sentry_sdk.get_client()), _Keep()
    client.transport = kept
    with sentry_sdk.new_scope() as scope:
        scope.set_client(client)
        scope.set_extra("arguments", context.mask.payload)
        scope.capture_exception(error)
    if kept.event:
        kept.event["transaction"] = context.claim.task  # With tracing on, the scope is named after its latest span.
        for raised in kept.event.get("exception", {}).get("values", ()):
            raised["mechanism"] = (raised.get("mechanism") or {}) | {"handled": False}
    return json.dumps(kept.event, default=str)


def _plain_event(failure: FinalFailure) -> "Event":
    """For a failure that has left no exception: a crash, a kill, an unknown task or a result that cannot be stored."""
    outcome, tags = failure.outcome, _tags(failure.task, failure.job_id, failure.queue, failure.attempt)
    kind = outcome.raised or outcome.ending.value
    return {
        "level": "error",
        "transaction": failure.task,
        "message": f"{failure.task} is {failure.state} ({kind}). {outcome.note}",
        "fingerprint": ["queueops", failure.task, kind],  # The message has pids and names of workers.
        "tags": tags | {"queueops.state": failure.state.value},
        "extra": {"traceback": outcome.error} if outcome.error else {},
        "threads": {"values": []},  # or the SDK would attach the stack of whoever reports it
    }


def _tags(task: str, job_id: int, queue: str | None, attempt: int | None) -> dict[str, str]:
    known = {"task": task, "job_id": job_id, "queue": queue, "attempt": attempt}
    return {f"queueops.{name}": str(value) for name, value in known.items() if value is not None}


def _masking(client: "BaseClient", context: InnerContext) -> "BaseClient":
    """A copy for one attempt. An event processor would come too early: the SDK adds stacks after those."""
    masking = _twin(client)
    masking.options = client.options | {hook: _masking_hook(client.options.get(hook), context) for hook in _HOOKS}
    return masking


def _is_masking(client: "BaseClient") -> bool:
    return getattr(client.options.get("before_send"), "__module__", "") == __name__


def _masking_hook(projects_own: Any, context: InnerContext) -> Callable[[Any, "Hint"], Any]:
    def before_send(event: Any, hint: "Hint") -> Any:
        wanted = projects_own(event, hint) if projects_own else event
        return wanted and _masked(wanted, context.mask)

    return before_send


def _masked(event: Any, mask: Mask) -> Any:
    for part in ("exception", "threads"):
        for each in event.get(part, {}).get("values", ()):
            for frame in (each.get("stacktrace") or {}).get("frames", ()):
                if (frame.get("module") or "").startswith("queueops."):
                    frame.pop("vars", None)  # which hold the arguments without their names
    return event | {part: mask.value(event[part]) for part in _WITH_USERS_TEXT if part in event}


@functools.cache
def _ignore_the_workers_lines_about_jobs() -> None:
    """Sentry's logging integration would make a second event of each. The worker's own troubles still get through."""

    def ignore(event: "Event", hint: "Hint") -> "Event | None":
        record = (hint or {}).get("log_record")
        is_from_django_tasks = getattr(record, "funcName", "") == "log_task_finished" and current.get()
        return None if is_from_django_tasks or hasattr(record, ABOUT_A_JOB) else event

    add_global_event_processor(ignore)


@functools.cache
def _mask_events_outside_around() -> None:
    """A signal's receivers run outside the middleware, and may log a job's failure."""

    def mask(event: "Event", hint: "Hint") -> Any:
        context = current.get()
        if not (context and context.mask.has_secrets):
            return event
        if not _is_masking(sentry_sdk.get_client()):
            event.setdefault("threads", {"values": []})  # or the SDK would add a stack after this, with its variables
        return _masked(event, context.mask)

    add_global_event_processor(mask)
