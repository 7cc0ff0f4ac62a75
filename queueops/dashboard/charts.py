"""The figures and charts of a period, in the form that charts.js draws."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.http import HttpRequest

from queueops.display import words
from queueops.models import Rollup
from queueops.queries.figures import rollups
from queueops.queries.figures.activity import Report
from queueops.queries.figures.rollups import PERIODS, Durations, Period, Series

# Each outcome's tone in the stylesheet, from the bottom of the stack up.
OUTCOMES = {"completed": "completed", "retried": "scheduled", "quarantined": "quarantined", "dead": "dead"}


@dataclass(frozen=True)
class Chart:
    title: str
    legend: dict[str, str]  # each series' name and tone
    summary: str  # stands in for the picture
    data: str  # JSON for charts.js


def chosen_period(request: HttpRequest) -> tuple[Period, dict[str, Any]]:
    """The period that the URL asks for, and what parts/periods.html needs."""
    asked = request.GET.get("period") or "1h"
    period = PERIODS.get(asked, PERIODS["1h"])
    problem = "" if asked in PERIODS else f"Period: choose one of {', '.join(PERIODS)}."
    return period, {"periods": PERIODS, "period": period, "problem": problem}


def of(report: Report, period: Period, now: datetime, task: str = "") -> dict[str, Any]:
    """What parts/activity.html needs."""
    series = rollups.series(period, now, task)
    queues = report.by_queue().values()
    return {"series": series, "charts": _charts(series, period), "total": report.total(), "queues": queues}


def _charts(series: Series, period: Period) -> list[Chart]:
    moments = [words.local(start) for start in series.starts]
    axis = {"labels": [f"{moment:%a %H:%M}" for moment in moments], "ticks": _ticks(period, moments)}
    summary = ", ".join(f"{sum(series.outcomes[name]):,} {name}" for name in OUTCOMES)
    bars = {"bars": True, "series": [series.outcomes[name] for name in OUTCOMES]}
    return [
        Chart("Outcomes", OUTCOMES, summary, json.dumps(axis | bars)),
        _durations("Wait time", series.waits, axis),
        _durations("Run time", series.runs, axis),
    ]


def _durations(title: str, durations: Durations, axis: dict[str, Any]) -> Chart:
    p50, p95 = durations.overall.p50, durations.overall.p95
    summary = "no data" if p50 is None or p95 is None else f"p50 {words.duration(p50)}, p95 {words.duration(p95)}"
    lines = [[bucket.p50 for bucket in durations.buckets], [bucket.p95 for bucket in durations.buckets]]
    return Chart(title, {"p50": "info", "p95": "neutral"}, summary, json.dumps(axis | {"series": lines}))


def _ticks(period: Period, moments: list[datetime]) -> list[tuple[int, str]]:
    if period.span == Rollup.MINUTE:
        return [(n, f"{moment:%H:%M}") for n, moment in enumerate(moments) if moment.minute % 10 == 0]
    if period.bucket == period.span:
        return [(n, f"{moment:%H:%M}") for n, moment in enumerate(moments) if moment.hour % 4 == 0]
    return [(n, f"{moment:%a}") for n, moment in enumerate(moments) if n and moment.day != moments[n - 1].day]
