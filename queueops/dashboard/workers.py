"""Each worker, the verdict on it and the evidence."""

from collections import defaultdict
from datetime import datetime, timedelta

from django import forms
from django.http import HttpRequest, HttpResponse

from queueops.dashboard.access import action, actor, page
from queueops.dashboard.forms import NoteForm, cleaned
from queueops.dashboard.rendering import render, snapshot_of
from queueops.display import words
from queueops.models import Audit, Job
from queueops.rules.states import State
from queueops.store import db, workers

LOST = 10


class StopForm(NoteForm):
    worker = forms.CharField(max_length=100)


@page
def index(request: HttpRequest) -> HttpResponse:
    snapshot = snapshot_of(request)
    running_on = defaultdict(list)
    with db.read():
        running = db.rows(Job).filter(state=State.RUNNING).order_by("changed_at", "id")
        for job in running.values("worker", "id", "task"):
            running_on[job["worker"]].append(job)
    troubled_first = sorted(snapshot.fleet, key=lambda member: not member.in_trouble)
    context = {
        "here": "workers",
        "workers": [(member, running_on[member.worker.id]) for member in troubled_first],
        "lost": lost(snapshot.now - timedelta(days=1)),
    }
    return render(request, "workers.html", context)


def lost(since: datetime) -> list[Audit]:
    """Recovery removes a dead worker's registration within a second, so this record is all that is left of it."""
    latest = db.rows(Audit).filter(action="worker_lost").order_by("-id")[:LOST]
    return [entry for entry in latest if words.between(since, entry.at) >= 0]


@action
def stop(request: HttpRequest) -> str:
    values = cleaned(StopForm(request.POST))
    workers.ask_to_stop(values["worker"], actor=actor(request), note=values["note"])
    return f"Asked worker {words.worker_name(values['worker'])} to stop. It claims no more and lets its jobs finish."
