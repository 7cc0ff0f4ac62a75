"""The list of jobs, with its filters in the URL."""

from typing import Any

from django.http import HttpRequest, HttpResponse, QueryDict

from queueops.dashboard.access import page
from queueops.dashboard.forms import Refusal, cleaned
from queueops.dashboard.rendering import render
from queueops.display import rows
from queueops.models import Cause, Rollup, Worker
from queueops.queries import counts as census
from queueops.queries.search import Filter, Search, cursor_text
from queueops.rules.states import WAITING, State
from queueops.store import db
from queueops.store.operate import LEGAL_FROM, Action

PAGE = 50
_BULK = {Action.REQUEUE: "Requeue", Action.RUN_NOW: "Run now", Action.CANCEL: "Cancel"}


@page
def index(request: HttpRequest) -> HttpResponse:
    context = listing(request)
    asked = request.GET.get
    known = {*db.rows(Rollup).filter(span=Rollup.EVER).values_list("queue", "task")}
    known |= {(queue, task) for _, queue, task in census.names([*WAITING, State.RUNNING])}
    options = {
        "state": list(State),
        "queue": _options({queue for queue, _ in known}, asked("queue", "")),
        "task": _options({task for _, task in known}, asked("task", "")),
        "worker": _options(set(db.rows(Worker).values_list("id", flat=True)), asked("worker", "")),
    }
    states = context["search"].states if "search" in context else ()
    context |= {
        "here": asked("state") if asked("state") in (*WAITING, State.COMPLETED, State.CANCELLED) else "jobs",
        "selects": [(name, values, asked(name, "")) for name, values in options.items()],
        "bulk_actions": {
            action: label
            for action, label in _BULK.items()
            if set(LEGAL_FROM[action]) & set(states) - {State.QUARANTINED}
        },
    }
    if "search" in context and context["search"].cause:
        context["cause"] = db.rows(Cause).filter(fingerprint=context["search"].cause).first()
    return render(request, "jobs.html", context)


def listing(request: HttpRequest, size: int = 0, **fixed: str) -> dict[str, Any]:
    """What parts/list.html needs to show the jobs that match the URL and ``fixed``."""
    asked = {name: request.GET[name] for name in Filter.base_fields if request.GET.get(name)}
    try:
        values = cleaned(Filter(asked | fixed))
    except Refusal as refusal:
        return {"problem": refusal}
    search = Search.of(values)
    found = search.find(size or PAGE, values["after"])
    exact = search.exact()  # These lead the first page, and are left out of the others.
    ids = ([] if values["after"] else exact) + [job_id for job_id in found.ids if job_id not in exact]
    paged = asked.pop("after", None)
    query = QueryDict(mutable=True)
    query.update(asked)
    return {
        "search": search,
        "rows": rows.read(ids),
        "filters": asked | fixed,
        "filtered": bool(asked),
        "newest": f"?{query.urlencode()}" if paged else "",
        "older": f"?{query.urlencode()}{'&' * bool(query)}after={cursor_text(found.rest)}" if found.rest else "",
        "window": f"{found.stopped_early:,}" if found.stopped_early else "",
    }


def _options(names: set[str], chosen: str) -> list[str]:
    return sorted((names | {chosen}) - {""})
