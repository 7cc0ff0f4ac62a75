"""Spans for enqueues and attempts, by OpenTelemetry's conventions for messaging."""

import atexit
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry import propagate, trace

from queueops.context import Context
from queueops.declare import Task
from queueops.exceptions import InvalidJob
from queueops.rules import payloads
from queueops.rules.endings import Ending
from queueops.rules.states import State

logger = logging.getLogger("queueops.middleware")

_META = "otel"
_FLUSH_WITHIN = 1500  # milliseconds; an executor that is to go has two seconds


class OpenTelemetry:
    def __init__(self) -> None:
        self._tracer = trace.get_tracer("queueops")
        atexit.unregister(_flush)
        atexit.register(_flush)

    def on_enqueue(self, task: Task[..., Any], meta: dict[str, Any]) -> None:
        attributes = _attributes("send", task, task.queue_name)
        with self._tracer.start_as_current_span(
            f"send {task.queue_name}", kind=trace.SpanKind.PRODUCER, attributes=attributes
        ):
            headers: dict[str, str] = {}
            try:
                propagate.inject(headers)
            except Exception:
                logger.exception("The trace context of a job of %s could not be written.", task.name)
        _store_what_fits(headers, meta)

    @contextmanager
    def around(self, task: Task[..., Any], context: Context) -> Iterator[None]:
        carried = _carried(context.meta.get(_META))
        producer = trace.get_current_span(carried).get_span_context()
        if not context.claim.first:  # It may be hours later, so it starts a trace of its own.
            carried = trace.set_span_in_context(trace.INVALID_SPAN, carried)
        attributes = _attributes("process", task, context.queue_name)
        attributes |= {"messaging.message.id": str(context.job_id), "queueops.attempt": context.attempt}
        links = [trace.Link(producer)] if producer.is_valid else []
        span = self._tracer.start_span(
            f"process {context.queue_name}", carried, trace.SpanKind.CONSUMER, attributes, links
        )
        token = otel_context.attach(trace.set_span_in_context(span, carried))
        error = None
        try:
            yield
        except BaseException as raised:
            error = raised
            raise
        finally:
            otel_context.detach(token)
            if span.is_recording():
                _describe_ending(span, context, error)
            span.end()
            if context.abort_raised:  # Its executor is about to be killed.
                _flush()


def _attributes(operation: str, task: Task[..., Any], queue: str) -> dict[str, str | int]:
    return {
        "messaging.system": "queueops",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": queue,
        "queueops.task": task.name,
    }


def _store_what_fits(headers: dict[str, str], meta: dict[str, Any]) -> None:
    """Baggage comes from the caller's callers, and must not take the room that a later middleware needs."""
    essential = {name: value for name, value in headers.items() if name not in ("baggage", "tracestate")}
    for carrier, room in ((headers, payloads.MAX_META_BYTES // 2), (essential, payloads.MAX_META_BYTES)):
        with suppress(InvalidJob):
            if carrier and len(payloads.encode_meta(meta | {_META: carrier}) or "") <= room:
                meta[_META] = carrier
                return


def _carried(headers: Any) -> otel_context.Context:
    with suppress(Exception):  # Anybody can put anything into meta.
        return propagate.extract(headers or {}, otel_context.Context())
    return otel_context.Context()


def _describe_ending(span: trace.Span, context: Context, error: BaseException | None) -> None:
    """From the outcome and not from the exception, because the outcome's texts are masked."""
    outcome = context.returned if error is None else context.outcome_of(context, error)
    state = context.decide(outcome).state
    span.set_attribute("queueops.state", state.value)
    if state in (State.COMPLETED, State.CANCELLED) or outcome.ending is Ending.SNOOZED:
        return
    kind = outcome.raised.removeprefix("builtins.") or outcome.ending.value
    span.set_attribute("error.type", kind)
    span.set_status(trace.StatusCode.ERROR, outcome.note)
    if outcome.error:
        details = {"exception.type": kind, "exception.message": outcome.note, "exception.stacktrace": outcome.error}
        span.add_event("exception", details)


def _flush() -> None:
    with suppress(Exception):  # Without the SDK there is no such method, and nothing to send.
        trace.get_tracer_provider().force_flush(_FLUSH_WITHIN)  # type: ignore[attr-defined]
