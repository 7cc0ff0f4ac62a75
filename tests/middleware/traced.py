"""A project that sends its spans to TEST_COLLECTOR. As a script it serves one request."""

import os
import time

from django.http import HttpResponse
from django.urls import path
from opentelemetry import baggage, propagate, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import queueops

if address := os.environ.get("TEST_COLLECTOR"):
    provider = TracerProvider(shutdown_on_exit=False)
    exporter = OTLPSpanExporter(f"http://{address}/v1/traces")
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=600_000))
    trace.set_tracer_provider(provider)

tracer = trace.get_tracer("shop")


@queueops.task(queue_name="orders")
async def fulfil():
    with tracer.start_as_current_span("pick"):
        await notify.aenqueue(password="open sesame")
    return baggage.get_baggage("tenant")


@queueops.task(takes_context=True, isolate=True, backoff_base=0)
def notify(context, password):
    if context.attempt == 1:
        raise ConnectionError(f"{password} was refused")


@queueops.task(takes_context=True)
def expected(context, how):
    if how == "suspend":
        context.suspend("nap", 600)
    raise queueops.Snooze(600) if how == "snooze" else queueops.Discard("sold out")


@queueops.task(timeout=0.1, max_attempts=1, isolate=True)
def hanging():
    time.sleep(600)


def checkout(request):
    with tracer.start_as_current_span("POST /checkout", propagate.extract(request.headers), trace.SpanKind.SERVER):
        fulfil.enqueue()
    return HttpResponse()


urlpatterns = [path("checkout", checkout)]
