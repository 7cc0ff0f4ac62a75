"""Prometheus metrics. They are read from the database, so any one web process answers for every worker."""

import asyncio
import hmac
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.db import DatabaseError, InterfaceError, connections, transaction
from django.http import HttpRequest, HttpResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from queueops.conf import config
from queueops.display.permissions import VIEW, has_permission
from queueops.models import Rollup
from queueops.queries import queues
from queueops.queries.figures import counts, oldest_wait, rollups, runnable
from queueops.queries.flow import lines
from queueops.queries.jobs import leases
from queueops.queries.snapshot import Snapshot
from queueops.queries.workers import Status
from queueops.rules import histograms
from queueops.rules.states import STOPPED, WAITING, State
from queueops.store.upkeep.rollups import OUTCOMES

logger = logging.getLogger("queueops.metrics")

_UNFINISHED = (*WAITING, State.RUNNING, *STOPPED)
_BOUNDS = [*map(floatToGoString, histograms.BOUNDS), "+Inf"]


class Collector:
    """Also fits a project's own ``prometheus_client`` registry: ``REGISTRY.register(Collector())``."""

    def describe(self) -> list[Metric]:
        return []  # without this, registering would query the database

    def collect(self) -> Iterable[Metric]:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return _metrics()
        # make_asgi_app collects on the event loop, where Django refuses to query.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(_metrics_on_a_new_connection).result()


def _metrics() -> Iterator[Metric]:
    snapshot = Snapshot()
    yield from _queues(snapshot)
    yield _stalled_lines()
    yield from _workers(snapshot)
    rollups.catch_up(snapshot)
    yield from _attempts(rollups.all_time())


def _metrics_on_a_new_connection() -> list[Metric]:
    try:
        return list(_metrics())
    finally:
        connections.close_all()


@login_not_required
@never_cache
@require_safe
def view(request: HttpRequest) -> HttpResponse:
    """The metrics, for `METRICS_TOKEN` or a person who may view jobs. It can be mounted alone, at any path."""
    try:
        if refusal := _refusal(request):
            return refusal
        return HttpResponse(generate_latest(Collector()), content_type="text/plain; version=0.0.4; charset=utf-8")
    except (DatabaseError, InterfaceError):
        logger.exception("The metrics could not be read from the database")
        return _text("The database did not answer. The server's log has the error.", 503)


for _alias in settings.DATABASES:  # under ATOMIC_REQUESTS a scrape could take SQLite's write lock
    view = transaction.non_atomic_requests(_alias)(view)


def _refusal(request: HttpRequest) -> HttpResponse | None:
    """A scraper cannot log in, so a refusal is a status code and never a redirect."""
    if _has_token(request):
        return None
    user = getattr(request, "user", None)
    if not (user and user.is_authenticated):
        refusal = _text("Send QUEUEOPS['METRICS_TOKEN'] as a bearer token, or log in.", 401)
        refusal["WWW-Authenticate"] = 'Bearer realm="queueops"'
        return refusal
    if not has_permission(request, VIEW):
        return _text("This needs the permission queueops.view_job.", 403)
    return None


def _has_token(request: HttpRequest) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    wanted = (config().metrics_token or "").strip()  # one that was read from a file ends in a newline
    if not wanted or scheme.lower() != "bearer":
        return False
    return hmac.compare_digest(given.strip().encode(errors="surrogatepass"), wanted.encode(errors="surrogatepass"))


def _text(text: str, status: int) -> HttpResponse:
    return HttpResponse(f"{text}\n", content_type="text/plain; charset=utf-8", status=status)


def _queues(snapshot: Snapshot) -> Iterator[Metric]:
    depths = counts.by_queue(_UNFINISHED)
    oldest, expired = oldest_wait.by_queue(snapshot.now), leases.expired_by_queue(snapshot.now)
    # A queue that has run empty goes on reporting zeros: an alert on a series that vanishes never resolves cleanly.
    names = queues.known(snapshot, (queue for _, queue in depths))

    text = f"Unfinished jobs. Each count stops at {counts.CAP}."
    jobs = GaugeMetricFamily("queueops_jobs", text, labels=["queue", "state"])
    for queue in names:
        for state in _UNFINISHED:
            jobs.add_metric([queue, state.value], depths[state, queue])
    yield jobs
    serving = {queue: len(snapshot.serving(queue)) for queue in names}
    for name, text, values in (
        ("runnable_jobs", "Due and running jobs, for an autoscaler.", runnable.by_queue(snapshot.pauses)),
        ("oldest_ready_age_seconds", "How long the oldest due job has waited for a worker.", oldest),
        ("expired_leases", "Running jobs whose lease has run out.", expired),
        ("queue_paused", "1 while the queue is paused.", dict.fromkeys(snapshot.pauses, 1)),
        ("queue_workers", "Live workers that serve the queue.", serving),
    ):
        gauge = GaugeMetricFamily(f"queueops_{name}", text, labels=["queue"])
        for queue in names:
            gauge.add_metric([queue], values.get(queue, 0))
        yield gauge


def _stalled_lines() -> Metric:
    text = f"Lines with jobs behind a dead or quarantined head. The count stops at {lines.MOST_STALLED}."
    stalled = lines.stopped()
    return GaugeMetricFamily("queueops_stalled_lines", text, stalled.count if stalled else 0)


def _workers(snapshot: Snapshot) -> Iterator[Metric]:
    found = Counter(each.status for each in snapshot.workers)
    gauge = GaugeMetricFamily("queueops_workers", "Registered workers.", labels=["status"])
    for status in Status:
        gauge.add_metric([status.value], found[status])
    yield gauge
    slots = sum(worker.slots for worker in snapshot.live_workers)
    yield GaugeMetricFamily("queueops_worker_slots", "How many jobs the live workers can run at once.", slots)


def _attempts(totals: Sequence[Rollup]) -> Iterator[Metric]:
    ended = CounterMetricFamily("queueops_attempts", "Attempts that have ended.", labels=["queue", "task", "outcome"])
    runs = HistogramMetricFamily("queueops_run_seconds", "How long handlers ran.", labels=["queue", "task"])
    waited = HistogramMetricFamily("queueops_wait_seconds", "From falling due to starting.", labels=["queue"])
    by_queue = defaultdict(list)
    for row in totals:
        for outcome in OUTCOMES:
            ended.add_metric([row.queue, row.task, outcome], getattr(row, outcome))
        runs.add_metric([row.queue, row.task], _buckets(row.runs), row.run_seconds)
        by_queue[row.queue].append(row)
    for queue, rows in by_queue.items():
        waited.add_metric([queue], _buckets(*(row.waits for row in rows)), sum(row.wait_seconds for row in rows))
    yield from (ended, runs, waited)


def _buckets(*bins: list[int]) -> list[tuple[str, float]]:
    """These histograms added up. Prometheus wants each bucket to include those below it."""
    return list(zip(_BOUNDS, accumulate(histograms.merge(histograms.of([]), *bins)), strict=True))
