"""Spans for enqueues and attempts, by OpenTelemetry's conventions for messaging."""

import atexit
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry import propagate, trace

from queueops.context import Context
from queueops.context.inner import InnerContext, running
from queueops.declare import Task
from queueops.middleware import trace_context
from queueops.rules.failures.endings import Ending
from queueops.rules.states import State

logger = logging.getLogger("queueops.middleware")

_META = "otel"
_DELAYED = "queueops-delayed"  # beside the headers
_FLUSH_WITHIN = 1500  # milliseconds; an executor that is to go has two seconds


class OpenTelemetry:
    """Makes a span for each enqueue and each attempt. It needs the extra `otel`."""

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
        if not headers:
            return
        if trace_context.is_delayed(task):
            headers[_DELAYED] = "1"
        essential = {name: value for name, value in headers.items() if name not in ("baggage", "tracestate")}
        trace_context.add_what_fits(meta, whole={_META: headers}, essential={_META: essential})

    @contextmanager
    def around(self, task: Task[..., Any], context: Context) -> Iterator[None]:
        inner = running()
        headers = context.meta.get(_META)
        carried = _carried(headers)
        producer = trace.get_current_span(carried).get_span_context()
        is_delayed = isinstance(headers, dict) and _DELAYED in headers
        if is_delayed or not inner.claim.first:  # It may be hours later, so it starts a trace of its own.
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
                _describe_ending(span, inner, error)
            span.end()
            if inner.abort_raised:  # Its executor is about to be killed.
                _flush()


def _attributes(operation: str, task: Task[..., Any], queue: str) -> dict[str, str | int]:
    return {
        "messaging.system": "queueops",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": queue,
        "queueops.task": task.name,
    }


def _carried(headers: Any) -> otel_context.Context:
    with suppress(Exception):  # Anybody can put anything into meta.
        return propagate.extract(headers or {}, otel_context.Context())
    return otel_context.Context()


def _describe_ending(span: trace.Span, context: InnerContext, error: BaseException | None) -> None:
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
