"""The front page: what needs attention, then how things have been going."""

from django.http import HttpRequest, HttpResponse

from queueops.dashboard import attention, charts
from queueops.dashboard.access import page
from queueops.dashboard.rendering import render, snapshot_of
from queueops.queries import activity, problems, rollups
from queueops.queries.rollups import PERIODS

TASKS = 25


@page
def index(request: HttpRequest) -> HttpResponse:
    snapshot = snapshot_of(request)
    asked = request.GET.get("period") or "1h"
    chosen = asked if asked in PERIODS else "1h"
    period = PERIODS[chosen]
    report, series = activity.read(snapshot, period), rollups.series(period, snapshot.now)
    by_queue, tasks = report.by_queue(), report.by_task().values()
    busiest = sorted(tasks, key=lambda task: (task.backlog, task.failed, task.completed), reverse=True)[:TASKS]
    context = {
        "here": "overview",
        "problem": "" if asked == chosen else f"Period: choose one of {', '.join(PERIODS)}.",
        "attention": [attention.item(request, found, snapshot.now) for found in problems.find(snapshot, by_queue)],
        "first_run": not any(snapshot.counts.values()) and not by_queue,
        "live_workers": len(snapshot.live_workers),
        "periods": PERIODS,
        "period": period,
        "series": series,
        "charts": charts.of(series, period),
        "total": report.total(),
        "queues": by_queue.values(),
        "tasks": sorted(busiest, key=lambda task: task.name),
        "tasks_left_out": len(tasks) - len(busiest),
    }
    return render(request, "overview.html", context)
