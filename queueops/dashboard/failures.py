"""Dead letters and retrying jobs, grouped by what went wrong."""

from django import forms
from django.http import HttpRequest, HttpResponse

from queueops.dashboard import jobs
from queueops.dashboard.access import page
from queueops.dashboard.forms import Refusal, cleaned
from queueops.dashboard.rendering import render
from queueops.queries import causes
from queueops.rules.states import State

CAUSES = 15
LATEST = 15


class Paging(forms.Form):
    causes = forms.IntegerField(label="Page of causes", required=False, min_value=0, max_value=10**6)


@page
def dead(request: HttpRequest) -> HttpResponse:
    actions = {"requeue": "Requeue", "cancel": "Discard"}
    return _show(request, "dead", State.DEAD, actions)


@page
def retrying(request: HttpRequest) -> HttpResponse:
    return _show(request, "retrying", State.SCHEDULED, {"run_now": "Retry", "cancel": "Cancel"}, cause="any")


def _show(request: HttpRequest, name: str, state: State, actions: dict[str, str], **fixed: str) -> HttpResponse:
    try:
        skip = cleaned(Paging(request.GET))["causes"] or 0
    except Refusal as refusal:
        return render(request, f"{name}.html", {"here": name, "problem": refusal})
    found = causes.groups(state, CAUSES + 1, skip=skip)
    context = {
        "here": name,
        "state": state,
        "groups": sorted(found[:CAUSES], key=lambda group: (-group.count, group.cause.pk)),
        "more_causes": skip + CAUSES if len(found) > CAUSES else 0,
        "bulk_actions": actions,
    }
    return render(request, f"{name}.html", context | jobs.listing(request, LATEST, state=state, **fixed))
