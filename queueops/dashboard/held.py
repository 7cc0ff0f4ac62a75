"""The lines, rates and limits that hold jobs back, the longest wait first."""

from django.http import HttpRequest, HttpResponse

from queueops.dashboard.shell.access import page
from queueops.dashboard.shell.rendering import render, snapshot_of
from queueops.display.holds import row
from queueops.display.jobs.why import KEPT_APART
from queueops.fields import from_micros
from queueops.queries.clock import seconds_between
from queueops.queries.flow import holds
from queueops.queries.jobs import suspects

SHOWN = 50


@page
def index(request: HttpRequest) -> HttpResponse:
    snapshot = snapshot_of(request)
    found = holds.read(snapshot, SHOWN)
    apart = suspects.kept_apart(snapshot)
    context = {
        "here": "held",
        "rows": [(row(hold, snapshot), seconds_between(hold.since, snapshot.now)) for hold in found.listed],
        "apart": [(each, seconds_between(from_micros(each.since), snapshot.now)) for each in apart[:SHOWN]],
        "kept_apart": KEPT_APART,
        "left_out": found.found - len(found.listed),
        "complete": found.complete,
    }
    return render(request, "held.html", context)
