"""The front page: what needs attention, then how things have been going."""

from django.http import HttpRequest, HttpResponse

from queueops.dashboard import attention
from queueops.dashboard.access import page
from queueops.dashboard.rendering import render, snapshot_of
from queueops.queries import activity as traffic
from queueops.queries import rollups as history
from queueops.rules.states import State

TASKS = 25


@page
def index(request: HttpRequest) -> HttpResponse:
    snapshot = snapshot_of(request)
    asked = request.GET.get("period") or "1h"
    chosen = asked if asked in history.PERIODS else "1h"
    period = history.PERIODS[chosen]
    flows = traffic.read(period, snapshot.now, [*traffic.BACKLOG, State.RUNNING])
    by_queue = traffic.summed(flows, lambda queue, task: queue)
    tasks = traffic.summed(flows, lambda queue, task: task).values()
    busiest = sorted(tasks, key=lambda task: (task.backlog, task.failed, task.completed), reverse=True)[:TASKS]
    context = {
        "here": "overview",
        "problem": "" if asked == chosen else f"Period: choose one of {', '.join(history.PERIODS)}.",
        "concerns": attention.concerns(request, snapshot, by_queue),
        "first_run": not any(snapshot.counts.values()) and not flows,
        "live_workers": sum(member.live for member in snapshot.fleet),
        "periods": history.PERIODS,
        "period": period,
        "history": history.read(period, snapshot.now),
        "total": traffic.summed(flows, lambda queue, task: "").get("", traffic.Activity()),
        "queues": by_queue.values(),
        "tasks": sorted(busiest, key=lambda task: task.name),
        "tasks_left_out": len(tasks) - len(busiest),
    }
    return render(request, "overview.html", context)
