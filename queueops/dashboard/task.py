"""The list of tasks, and each one's page: its options, how it fares, and what went wrong."""

from collections import Counter

from django import forms
from django.db.models import Q
from django.http import Http404, HttpRequest, HttpResponse

from queueops import registry
from queueops.dashboard import charts, failures, pauses
from queueops.dashboard.shell.access import page
from queueops.dashboard.shell.forms import Refusal, cleaned
from queueops.dashboard.shell.rendering import render, snapshot_of
from queueops.display.filters import STATES
from queueops.display.jobs import rows
from queueops.display.jobs.visibility import is_visible
from queueops.display.schedules import line as schedule_line
from queueops.display.tasks import options_in_words
from queueops.queries import queues, schedules, tasks
from queueops.queries.figures import activity, counts
from queueops.queries.figures.activity import Activity
from queueops.queries.jobs import causes
from queueops.queries.jobs.search import Search
from queueops.rules.pauses import Scope
from queueops.rules.states import State

CAUSES = 5
LATEST = 10
SCHEDULES = 5


class Which(forms.Form):
    name = forms.CharField(max_length=255, strip=False)


def _index(request: HttpRequest) -> HttpResponse:
    period, context = charts.chosen_period(request)
    found = activity.read(snapshot_of(request), period).by_task()
    names = {*found, *queues.names_in_use().tasks, *(task.name for task in registry.available_tasks())}
    lines = [found.get(name, Activity(name)) for name in sorted(names)]
    return render(request, "tasks.html", {"here": "task", "lines": lines, **context})


@page
def show(request: HttpRequest) -> HttpResponse:
    if "name" not in request.GET:
        return _index(request)
    try:
        name = cleaned(Which(request.GET))["name"]
    except Refusal as refusal:
        raise Http404(str(refusal)) from None
    snapshot, registered = snapshot_of(request), registry.find_available(name)
    declared = tasks.declared(name, registered.declared_options() if registered else None)
    recurring, more_schedules = schedules.of_task(name, snapshot.now, SCHEDULES)
    period, context = charts.chosen_period(request)
    report = activity.read(snapshot, period, task=name)
    groups = counts.by_group(State, budget=counts.BUDGET // 2, task=name)
    if not (declared or recurring or groups or report.parts):
        raise Http404(f"No task named {name} is declared, and none has a job.")
    present = tuple(dict.fromkeys(each.group.state for each in groups))
    held_by = pauses.of_task(name, declared and declared.options.get("breaker"), snapshot)
    context |= {
        "pauses": held_by,
        "more_pauses": 0,
        "is_paused": any(row.target.scope == Scope.TASK for row in held_by),
        "here": "task",
        "name": name,
        "can_enqueue_this": bool(registered),
        "declared": declared,
        "options": options_in_words(declared.options) if declared else {},
        "schedules": [schedule_line(status) for status in recurring],
        "more_schedules": more_schedules,
        "states": _by_state(groups),
        "has_cancelled": State.CANCELLED in present,
        **charts.of(report, period, snapshot.now, name),
        "failures": [
            failures.section(state, causes.groups(state, CAUSES + 1, Q(task=name)), CAUSES)
            for state in (State.DEAD, State.SCHEDULED)
            if state in present
        ],
        "rows": rows.read(Search(present, is_visible, task=name).find(LATEST).ids),
    }
    return render(request, "task.html", context)


def _by_state(groups: list[counts.GroupCount]) -> list[tuple[str, int, bool]]:
    """Each state that has jobs, their number, and whether there are more than were counted."""
    numbers: Counter[str] = Counter()
    for each in groups:
        numbers[each.group.state] += each.count
    capped = {each.group.state.value for each in groups if each.capped}
    return [(state, numbers[state], state in capped) for state in STATES if numbers[state]]
