"""The tenants that weigh most on the queue, and their pauses."""

from django.http import HttpRequest, HttpResponse

from queueops.dashboard import pauses
from queueops.dashboard.shell.access import page
from queueops.dashboard.shell.rendering import render, snapshot_of
from queueops.display import words
from queueops.queries.figures import tenants

SHOWN = 10


@page
def index(request: HttpRequest) -> HttpResponse:
    snapshot = snapshot_of(request)
    ranked = tenants.rank(snapshot.now, SHOWN)
    paused = list(snapshot.paused_tenants.values())
    rankings = {
        "backlog": [(load.tenant, words.counted(load.backlog, "job")) for load in ranked.backlog],
        "wait": [(load.tenant, words.span(load.oldest_wait)) for load in ranked.oldest_wait],
        "failing": [(load.tenant, words.counted(load.failing, "job")) for load in ranked.failing],
    }
    context = {
        "here": "tenants",
        "rankings": rankings if any(rankings.values()) else None,
        "paused": snapshot.paused_tenants,
        "pauses": pauses.rows(paused[: pauses.SHOWN], snapshot.now),
        "more_pauses": max(len(paused) - pauses.SHOWN, 0),
        "polls_seldom": True,  # A large backlog takes a while to count.
    }
    return render(request, "tenants.html", context)
