"""The lines, rates and limits that hold jobs back, the longest wait first."""

from django.http import HttpRequest, HttpResponse

from queueops.dashboard.access import page
from queueops.dashboard.rendering import render, snapshot_of
from queueops.display.holds import row
from queueops.queries import holds
from queueops.queries.clock import seconds_between

SHOWN = 50


@page
def index(request: HttpRequest) -> HttpResponse:
    snapshot = snapshot_of(request)
    found = holds.read(snapshot, SHOWN)
    context = {
        "here": "held",
        "rows": [(row(hold, snapshot), seconds_between(hold.since, snapshot.now)) for hold in found.listed],
        "left_out": found.found - len(found.listed),
        "complete": found.complete,
    }
    return render(request, "held.html", context)
