"""Dead letters and retrying jobs, grouped by what went wrong."""

from dataclasses import dataclass

from django import forms
from django.http import HttpRequest, HttpResponse

from queueops.dashboard import jobs
from queueops.dashboard.shell.access import page
from queueops.dashboard.shell.forms import Refusal, cleaned
from queueops.dashboard.shell.rendering import render, url
from queueops.queries.jobs import causes
from queueops.queries.jobs.causes import CauseGroup
from queueops.rules.states import State

CAUSES = 15
MESSAGES = 6  # of each group, until it is opened
LATEST = 15
_ACTIONS = {
    State.DEAD: {"requeue": "Requeue", "cancel": "Discard"},
    State.SCHEDULED: {"run_now": "Retry", "cancel": "Cancel"},
}


class Paging(forms.Form):
    causes = forms.IntegerField(label="Page of causes", required=False, min_value=0, max_value=10**6)
    group = forms.RegexField(r"^g[0-9a-f]{16}\Z", required=False)


@dataclass(frozen=True)
class Listed:
    group: CauseGroup
    messages: list[CauseGroup]
    left_out: int  # messages


@dataclass(frozen=True)
class Section:
    """What parts/causes.html shows."""

    state: State
    route: str  # of the page that lists them all
    actions: dict[str, str]
    groups: list[Listed]
    has_more: bool


def section(state: State, found: list[CauseGroup], most: int, messages: int = MESSAGES) -> Section:
    parts = causes.by_message(found[:most], messages)
    listed = [Listed(group, *parts[group.key]) for group in found[:most]]
    route = "queueops:dead" if state is State.DEAD else "queueops:retrying"
    return Section(state, route, _ACTIONS[state], listed, len(found) > most)


@page
def dead(request: HttpRequest) -> HttpResponse:
    return _show(request, "dead", State.DEAD)


@page
def retrying(request: HttpRequest) -> HttpResponse:
    return _show(request, "retrying", State.SCHEDULED, cause="any")


def _show(request: HttpRequest, name: str, state: State, **fixed: str) -> HttpResponse:
    try:
        asked = cleaned(Paging(request.GET))
    except Refusal as refusal:
        return render(request, f"{name}.html", {"here": name, "problem": refusal})
    skip = asked["causes"] or 0
    if asked["group"]:
        fixed["cause"] = asked["group"]
        shown = section(state, causes.named_group(state, asked["group"]), 1, causes.MOST_MESSAGES)
    else:
        shown = section(state, causes.groups(state, CAUSES + 1, skip=skip), CAUSES)
    context = {
        "here": name,
        "section": shown,
        "all_causes": url(request, name) if skip or asked["group"] else "",
        "is_mended": bool(asked["group"]) and not shown.groups,
        "mended": causes.find(asked["group"]) if asked["group"] and not shown.groups else None,
        "more_causes": skip + CAUSES,
        "bulk_actions": shown.actions,
    }
    return render(request, f"{name}.html", context | jobs.listing(request, LATEST, state=state, **fixed))
