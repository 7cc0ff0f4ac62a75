"""The jobs that are running now, and how their leases stand."""

from django.http import HttpRequest, HttpResponse

from queueops.dashboard.shell.access import page
from queueops.dashboard.shell.rendering import render, snapshot_of
from queueops.display.jobs.shown import ShownJob
from queueops.queries.jobs import job_rows, leases
from queueops.rules.states import State

SHOWN = 100


@page
def index(request: HttpRequest) -> HttpResponse:
    snapshot = snapshot_of(request)
    ids = leases.most_urgent(snapshot.now, SHOWN)
    found = job_rows.for_lists().in_bulk(ids)
    running = [found[job_id] for job_id in ids if job_id in found and found[job_id].state == State.RUNNING]
    context = {
        "here": "leases",
        "leases": [(ShownJob(lease.job), lease) for lease in leases.of(running, snapshot)],
        "left_out": max(snapshot.counts[State.RUNNING] - SHOWN, 0),
    }
    return render(request, "leases.html", context)
