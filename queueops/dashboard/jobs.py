"""The list of jobs, with its filters in the URL."""

from typing import Any

from django.http import HttpRequest, HttpResponse, QueryDict

from queueops.dashboard.access import page
from queueops.dashboard.forms import Refusal, cleaned
from queueops.dashboard.rendering import render, snapshot_of
from queueops.display import rows
from queueops.display.filters import Filter, cursor_text, search_of
from queueops.queries import causes, queues
from queueops.rules.states import WAITING, State
from queueops.store.operate import LEGAL_FROM, Action

PAGE = 50
_BULK = {Action.REQUEUE: "Requeue", Action.RUN_NOW: "Run now", Action.CANCEL: "Cancel"}


@page
def index(request: HttpRequest) -> HttpResponse:
    context = listing(request)
    asked = request.GET.get
    in_use = queues.names_in_use()
    options = {
        "state": list(State),
        "queue": _options(in_use.queues, asked("queue", "")),
        "task": _options(in_use.tasks, asked("task", "")),
        "worker": _options([each.worker.id for each in snapshot_of(request).workers], asked("worker", "")),
    }
    states = context["search"].states if "search" in context else ()
    context |= {
        "here": asked("state") if asked("state") in (*WAITING, State.COMPLETED, State.CANCELLED) else "jobs",
        "typed": {name: asked(name, "") for name in ("q", "since", "until")},
        "selects": [(name, values, asked(name, "")) for name, values in options.items()],
        "bulk_actions": {
            action: label
            for action, label in _BULK.items()
            if set(LEGAL_FROM[action]) & set(states) - {State.QUARANTINED}
        },
    }
    if "search" in context and context["search"].cause:
        context["cause"] = causes.find(context["search"].cause)
    return render(request, "jobs.html", context)


def listing(request: HttpRequest, size: int = 0, **fixed: str) -> dict[str, Any]:
    """What parts/list.html needs to show the jobs that match the URL and ``fixed``."""
    asked = {name: request.GET[name] for name in Filter.base_fields if request.GET.get(name)}
    try:
        values = cleaned(Filter(asked | fixed))
    except Refusal as refusal:
        return {"problem": refusal}
    search = search_of(values)
    found = search.page(size or PAGE, values["after"])
    paged = asked.pop("after", None)
    query = QueryDict(mutable=True)
    query.update(asked)
    return {
        "search": search,
        "rows": rows.read(found.ids),
        "filters": asked | fixed,
        "filtered": bool(asked),
        "newest": f"?{query.urlencode()}" if paged else "",
        "older": f"?{query.urlencode()}{'&' * bool(query)}after={cursor_text(found.rest)}" if found.rest else "",
        "window": f"{found.stopped_early:,}" if found.stopped_early else "",
    }


def _options(names: list[str], chosen: str) -> list[str]:
    return sorted({*names, chosen} - {""})
