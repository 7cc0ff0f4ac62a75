import subprocess
import sys
from datetime import UTC, datetime

import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from queueops.models import Job
from queueops.testing import run_jobs
from tests.middleware import traced

MIDDLEWARE = ["queueops.middleware.OpenTelemetry"]
TRACE = "0af7651916cd43dd8448eb211c80319c"
REQUEST = f"""
from django.test import Client
Client().post("/checkout", headers={{"traceparent": "00-{TRACE}-b7ad6b7169203331-01"}})
"""


@pytest.fixture
def spans(settings, monkeypatch):
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    settings.QUEUEOPS = {"MIDDLEWARE": MIDDLEWARE}
    return exporter.get_finished_spans


def attributes(span):
    return {each.key: each.value.string_value or each.value.int_value for each in span.attributes}


@pytest.mark.slow
def test_one_trace_runs_from_a_request_through_its_job_to_the_next_and_a_retry_links_to_it(sqlite, workers, receiver):
    project = {"env": {"TEST_COLLECTOR": receiver.address}, "tasks": [traced.__name__], "MIDDLEWARE": MIDDLEWARE}
    web = workers.manage(
        "shell", "-c", REQUEST, settings={"ROOT_URLCONF": traced.__name__, "MIDDLEWARE": []}, **project
    )
    assert web.wait() == 0
    traced.hanging.enqueue()
    workers.burst(**project)

    by_id = {span.span_id: span for span in receiver.spans}
    of_task = {
        (each.get("queueops.task"), each.get("queueops.attempt")): span
        for span in receiver.spans
        for each in [attributes(span)]
    }
    failed, retry = of_task[traced.notify.name, 1], of_task[traced.notify.name, 2]
    line = [failed]
    while parent := by_id.get(line[0].parent_span_id):
        line.insert(0, parent)
    assert [span.name for span in line] == [
        "POST /checkout", "send orders", "process orders", "pick", "send default", "process default",
    ]  # fmt: skip
    assert {span.trace_id.hex() for span in line} == {TRACE}
    assert (line[1].kind, line[2].kind) == (failed.SPAN_KIND_PRODUCER, failed.SPAN_KIND_CONSUMER)
    assert (
        attributes(line[2]).items()
        >= {
            "messaging.system": "queueops",
            "messaging.operation.type": "process",
            "messaging.destination.name": "orders",
            "messaging.message.id": str(Job.objects.get(task=traced.fulfil.name).id),
        }.items()
    )
    assert (failed.status.message, attributes(failed)["error.type"]) == (
        "ConnectionError: •••••• was refused",
        "ConnectionError",
    )
    assert "sesame" not in str(receiver.spans)
    assert retry.trace_id.hex() != TRACE and [link.span_id for link in retry.links] == [failed.parent_span_id]
    assert attributes(of_task[traced.hanging.name, 1])["error.type"] == "timeout"  # although its executor was killed


def test_the_attempt_after_a_snooze_links_to_the_trace_too(sqlite, spans):
    traced.expected.enqueue("snooze")
    run_jobs(scheduled=True, limit=2)
    send, first, second = spans()
    assert (first.parent, second.parent, second.links[0].context.span_id) == (
        first.links[0].context,
        None,
        send.context.span_id,
    )


@pytest.mark.parametrize("delay", [86400, datetime(2090, 1, 1, tzinfo=UTC)])
def test_a_delayed_job_starts_a_trace_that_links_to_its_enqueue(sqlite, spans, delay):
    traced.expected.using(run_after=delay).enqueue("snooze")
    run_jobs(scheduled=True, limit=1)
    send, process = spans()
    assert process.context.trace_id != send.context.trace_id
    assert (process.parent, process.links[0].context.span_id) == (None, send.context.span_id)


@pytest.mark.parametrize("how", ["snooze", "suspend"])
def test_a_snooze_a_suspension_and_a_discard_are_no_errors(sqlite, spans, how):
    traced.expected.enqueue(how)
    traced.expected.enqueue("discard")
    run_jobs()
    endings = [(span.attributes["queueops.state"], span.status.is_unset, span.events) for span in spans()[2:]]
    assert endings == [({"snooze": "scheduled", "suspend": "suspended"}[how], True, ()), ("cancelled", True, ())]


@pytest.mark.parametrize(
    ("tenant", "meta", "carried", "seen"),
    [
        ("acme", {}, {"traceparent", "baggage"}, "acme"),
        ("x" * 4050, {}, {"traceparent"}, None),
        ("acme", {"large": "x" * 8170}, set(), None),
        ("acme", {"large": "x" * 8150, "otel": 7}, None, None),
    ],
    ids=["room", "large baggage", "full meta", "nonsense"],
)
def test_what_does_not_fit_of_the_trace_context_is_left_out(sqlite, spans, tenant, meta, carried, seen):
    token = context.attach(baggage.set_baggage("tenant", tenant))
    job = traced.fulfil.using(meta=meta).enqueue()
    context.detach(token)
    assert carried is None or set(job.meta.get("otel", ())) == carried
    assert [(job.state, job.result) for job in run_jobs(limit=1)] == [("completed", seen)]


def test_each_middleware_needs_only_its_own_library():
    script = """
import sys, django
sys.modules.update(sentry_sdk=None, opentelemetry=None, pydantic=None)
django.setup()
from queueops.middleware import Locale
try:
    from queueops.middleware import Sentry
except Exception as error:
    print(error)
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install 'queueops[sentry]'" in printed.stdout, printed.stderr
