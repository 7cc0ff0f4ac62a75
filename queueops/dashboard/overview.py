"""The front page: what needs attention, then how things have been going."""

from django.http import HttpRequest, HttpResponse

from queueops.dashboard import attention, charts
from queueops.dashboard.shell.access import page
from queueops.dashboard.shell.rendering import render, snapshot_of
from queueops.queries.figures import activity

TASKS = 25


@page
def index(request: HttpRequest) -> HttpResponse:
    snapshot = snapshot_of(request)
    period, context = charts.chosen_period(request)
    report = activity.read(snapshot, period)
    by_queue, tasks = report.by_queue(), report.by_task().values()
    busiest = sorted(tasks, key=lambda task: (task.backlog, task.failed, task.completed), reverse=True)[:TASKS]
    context |= {
        "here": "overview",
        **attention.context(request, snapshot, by_queue),
        "first_run": not any(snapshot.counts.values()) and not by_queue,
        "live_workers": len(snapshot.live_workers),
        **charts.of(report, period, snapshot.now),
        "tasks": sorted(busiest, key=lambda task: task.name),
        "tasks_left_out": len(tasks) - len(busiest),
    }
    return render(request, "overview.html", context)
