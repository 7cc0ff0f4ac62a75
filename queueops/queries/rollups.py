"""What happened over the last hour, day or week, read from rollups so that the number of jobs does not matter."""

import json
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from django.db.models import QuerySet

from queueops.display import words
from queueops.fields import SECOND, from_micros, to_micros
from queueops.models import Rollup
from queueops.rules import histograms
from queueops.store import db

# Each outcome's tone in the stylesheet, from the bottom of the stack up.
OUTCOMES = {"completed": "completed", "retried": "scheduled", "quarantined": "quarantined", "dead": "dead"}


@dataclass(frozen=True)
class Period:
    label: str
    span: int  # of the rollups that it reads
    bucket: int  # seconds in each bar
    buckets: int

    def starts(self, now: datetime) -> range:
        width = self.bucket * SECOND
        last = to_micros(now) // width * width
        return range(last - (self.buckets - 1) * width, last + 1, width)

    def rollups(self, now: datetime) -> QuerySet[Rollup]:
        return db.rows(Rollup).filter(span=self.span, start__gte=self.starts(now).start)


PERIODS = {
    "1h": Period("1 hour", Rollup.MINUTE, 60, 60),
    "24h": Period("24 hours", Rollup.HOUR, 3600, 24),
    "7d": Period("7 days", Rollup.HOUR, 4 * 3600, 42),
}


@dataclass(frozen=True)
class Chart:
    title: str
    legend: dict[str, str]  # each series' name and tone
    summary: str  # stands in for the picture
    data: str  # JSON for charts.js


@dataclass(frozen=True)
class History:
    charts: list[Chart]
    totals: dict[str, int]
    wait_p95: float | None
    run_p95: float | None


def read(period: Period, now: datetime) -> History:
    starts = period.starts(now)
    rows = list(period.rollups(now).filter(queue="", task=""))
    by_bucket = defaultdict(list)
    for row in rows:
        by_bucket[(to_micros(row.start) - starts.start) // starts.step].append(row)
    buckets = [by_bucket[n] for n in range(period.buckets)]
    moments = [words.local(from_micros(start)) for start in starts]
    axis = {"labels": [f"{moment:%a %H:%M}" for moment in moments], "ticks": _ticks(period, moments)}

    counts = {name: [sum(getattr(row, name) for row in bucket) for bucket in buckets] for name in OUTCOMES}
    totals = {name: sum(series) for name, series in counts.items()}
    summary = ", ".join(f"{total:,} {name}" for name, total in totals.items())
    outcomes = Chart("Outcomes", OUTCOMES, summary, json.dumps(axis | {"bars": True, "series": list(counts.values())}))

    def timing(title: str, field: str) -> tuple[Chart, float | None]:
        merged = [histograms.merge(*(getattr(row, field) for row in bucket)) for bucket in buckets]
        series = [[histograms.quantile(histogram, share) for histogram in merged] for share in (0.5, 0.95)]
        p50, p95 = (histograms.quantile(histograms.merge(*merged), share) for share in (0.5, 0.95))
        summary = "no data" if p50 is None or p95 is None else f"p50 {words.duration(p50)}, p95 {words.duration(p95)}"
        return Chart(title, {"p50": "info", "p95": "neutral"}, summary, json.dumps(axis | {"series": series})), p95

    waits, wait_p95 = timing("Wait time", "waits")
    runs, run_p95 = timing("Run time", "runs")
    return History([outcomes, waits, runs], totals, wait_p95, run_p95)


def _ticks(period: Period, moments: list[datetime]) -> list[tuple[int, str]]:
    if period.span == Rollup.MINUTE:
        return [(n, f"{moment:%H:%M}") for n, moment in enumerate(moments) if moment.minute % 10 == 0]
    if period.bucket == period.span:
        return [(n, f"{moment:%H:%M}") for n, moment in enumerate(moments) if moment.hour % 4 == 0]
    return [(n, f"{moment:%a}") for n, moment in enumerate(moments) if n and moment.day != moments[n - 1].day]


def usual_run_times(tasks: set[str], now: datetime) -> dict[str, float | None]:
    """The p95 over the last day of each task that has run often enough to speak of "usual"."""
    hours = defaultdict(list)
    for task, runs in PERIODS["24h"].rollups(now).filter(task__in=tasks).values_list("task", "runs"):
        hours[task].append(runs)
    merged = {task: histograms.merge(*runs) for task, runs in hours.items()}
    return {task: histograms.quantile(runs, 0.95) for task, runs in merged.items() if sum(runs) >= 10}
