"""The jobs that are running now, and how their leases stand."""

from django.http import HttpRequest, HttpResponse

from queueops.dashboard.access import page
from queueops.dashboard.rendering import render, snapshot_of
from queueops.display import rows
from queueops.queries import leases
from queueops.rules.states import State

SHOWN = 100


@page
def index(request: HttpRequest) -> HttpResponse:
    snapshot = snapshot_of(request)
    found = [row for row in rows.read(leases.most_urgent(snapshot.now, SHOWN)) if row.job.state == State.RUNNING]
    context = {
        "here": "leases",
        "leases": list(zip(found, leases.of([row.job for row in found], snapshot), strict=True)),
        "left_out": max(snapshot.counts[State.RUNNING] - SHOWN, 0),
    }
    return render(request, "leases.html", context)
