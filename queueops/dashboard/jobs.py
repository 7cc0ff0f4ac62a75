"""The list of jobs, with its filters in the URL."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from queueops.dashboard import pauses
from queueops.dashboard.shell.access import page
from queueops.dashboard.shell.forms import Refusal, cleaned
from queueops.dashboard.shell.rendering import is_htmx, render, snapshot_of
from queueops.display.filters import STATES, Filter, ProgressForm, filters_in, place_query, search_of
from queueops.display.jobs import rows
from queueops.fields import from_micros
from queueops.queries import queues
from queueops.queries.jobs import causes, long_search
from queueops.queries.jobs.long_search import Progress
from queueops.rules.states import FINISHED, WAITING, State
from queueops.store.operator.orders import LEGAL_FROM, Action

PAGE = 50
_BULK = {Action.REQUEUE: "Requeue", Action.RUN_NOW: "Run now", Action.CANCEL: "Cancel"}


@page
def index(request: HttpRequest) -> HttpResponse:
    context = listing(request)
    asked = request.GET.get
    in_use = queues.names_in_use()
    options = {
        "state": list(STATES),
        "queue": _options(in_use.queues, asked("queue", "")),
        "task": _options(in_use.tasks, asked("task", "")),
        "worker": _options([each.worker.id for each in snapshot_of(request).workers], asked("worker", "")),
    }
    states = context["search"].states if "search" in context else ()
    in_bulk = set(states) - {State.QUARANTINED, State.SUSPENDED}  # Bulk actions pass over those.
    context |= {
        "here": asked("state") if asked("state") in (*WAITING, *FINISHED) else "jobs",
        "typed": {name: asked(name, "") for name in ("q", "tenant", "since", "until")},
        "zone": timezone.get_current_timezone_name(),
        "selects": [(name, values, asked(name, "")) for name, values in options.items()],
        "bulk_actions": {action: label for action, label in _BULK.items() if set(LEGAL_FROM[action]) & in_bulk},
    }
    if search := context.get("search"):
        context["cause"] = causes.find(search.cause) if search.cause else None
        context["pauses"] = pauses.of_tenant(search.tenant, snapshot_of(request))
        context["numbered"] = rows.read([job_id]) if (job_id := search.by_id()) else []
    return render(request, "jobs.html", context)


def listing(request: HttpRequest, size: int = 0, **fixed: str) -> dict[str, Any]:
    """What parts/rows.html and parts/pager.html need to show the jobs that match the URL and ``fixed``."""
    asked = filters_in(request.GET)
    try:
        search, before = search_of(cleaned(Filter(asked | fixed))), cleaned(ProgressForm(request.GET))["progress"]
    except Refusal as refusal:
        return {"problem": refusal}
    size = size or PAGE
    if before and not is_htmx(request):
        before = before.reopened(size)
    progress = long_search.advance(search, size, before)
    is_full = len(progress.ids) >= size
    searching = not (progress.finished or is_full)
    # A list that took one step is made afresh by each refresh. One that took more is kept, and only its rows are read.
    kept = searching or bool(before and (before.looked or before.ids))
    return {
        "search": search,
        "rows": rows.read(progress.ids),
        "filters": asked | fixed,
        "filtered": bool(asked),
        "searching": searching,
        "looked": progress.looked if kept or search.q else 0,
        "looked_everywhere": progress.finished,
        "back_to": progress.back_to,
        "began": from_micros(progress.began) if kept and progress.began else None,
        "resume": _link(request, progress) if kept else "",
        "restart": _link(request),
        "newest": "" if progress.began else _link(request),
        "older": _link(request, progress.next_page()) if is_full and progress.rest else "",
    }


def _link(request: HttpRequest, progress: Progress | None = None) -> str:
    """To the same list, at another place in it."""
    query = request.GET.copy()
    for name in ProgressForm.base_fields:
        query.pop(name, None)
    query.update(place_query(progress) if progress else {})
    return f"?{query.urlencode()}" if query else request.path


def _options(names: list[str], chosen: str) -> list[str]:
    return sorted({*names, chosen} - {""})
