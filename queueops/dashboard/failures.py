"""Dead letters and retrying jobs, grouped by what went wrong."""

from dataclasses import dataclass
from datetime import datetime

from django import forms
from django.db.models import OuterRef, QuerySet, Subquery
from django.http import HttpRequest, HttpResponse

from queueops.dashboard import jobs
from queueops.dashboard.access import page
from queueops.dashboard.forms import Refusal, cleaned
from queueops.dashboard.rendering import render
from queueops.display import masking, rows
from queueops.models import Cause, Job
from queueops.queries import counts as census
from queueops.rules.states import State
from queueops.store import db

CAUSES = 15
LATEST = 15


@dataclass(frozen=True)
class Group:
    cause: Cause
    count: int
    sample: Job  # the latest
    message: str
    traceback: str

    @property
    def capped(self) -> bool:
        return self.count >= census.CAP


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
    found = groups(state, db.rows(Cause), CAUSES + 1, skip)
    context = {
        "here": name,
        "state": state,
        "groups": sorted(found[:CAUSES], key=lambda group: (-group.count, group.cause.pk)),
        "more_causes": skip + CAUSES if len(found) > CAUSES else 0,
        "bulk_actions": actions,
    }
    return render(request, f"{name}.html", context | jobs.listing(request, LATEST, state=state, **fixed))


def new_groups(state: State, since: datetime, most: int) -> list[Group]:
    return groups(state, db.rows(Cause).filter(first_seen__gte=since), most)


def groups(state: State, causes: QuerySet[Cause], most: int, skip: int = 0) -> list[Group]:
    """The causes that have jobs in this state, the most recently struck first."""
    latest = db.rows(Job).filter(state=state, cause=OuterRef("fingerprint")).order_by("-changed_at", "-id")
    causes = causes.annotate(last=Subquery(latest.values("changed_at")[:1]), sample=Subquery(latest.values("id")[:1]))
    with db.read() as tx:
        struck = list(causes.filter(last__isnull=False).order_by("-last", "pk")[skip : skip + most])
        where = f"state = '{state}' AND cause = %s"
        counts = [tx.count("failing", where, [cause.fingerprint], census.CAP) for cause in struck]
    samples = db.rows(Job).defer("result_json").in_bulk([cause.sample for cause in struck])
    found = []
    for cause, count in zip(struck, counts, strict=True):
        if count and (job := samples.get(cause.sample)):
            payload = masking.load(job.payload)
            traceback = masking.scrub(job.error, payload)
            # With its variable parts removed, nothing may be left of a message such as KeyError's.
            message = (
                masking.scrub(cause.message, payload) if cause.message.strip("… ") else rows.headline(traceback)[:255]
            )
            found.append(Group(cause, count, job, message, traceback))
    return found
