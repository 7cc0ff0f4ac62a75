"""Each queue, who serves it, and its pause."""

from datetime import timedelta

from django import forms
from django.http import HttpRequest, HttpResponse

from queueops.dashboard.access import action, actor, page
from queueops.dashboard.forms import NoteForm, Refusal, cleaned
from queueops.dashboard.rendering import render, snapshot_of
from queueops.display import words
from queueops.models import Rollup
from queueops.queries import activity as traffic
from queueops.queries import rollups as history
from queueops.queries import workers as fleet
from queueops.rules.states import WAITING, State
from queueops.store import db, queues


class QueueForm(NoteForm):
    queue = forms.CharField(max_length=100, strip=False)
    minutes = forms.IntegerField(required=False, min_value=1, max_value=366 * 24 * 60)


@page
def index(request: HttpRequest) -> HttpResponse:
    snapshot = snapshot_of(request)
    flows = traffic.read(history.PERIODS["1h"], snapshot.now, [*WAITING, State.RUNNING])
    by_queue = traffic.summed(flows, lambda queue, task: queue)
    pauses = {pause.queue: pause for pause in queues.paused()}
    names = {*by_queue, *pauses, *(name for member in snapshot.fleet for name in member.worker.queues)}
    names |= {*db.rows(Rollup).filter(span=Rollup.EVER).values_list("queue", flat=True)} - {""}
    found = [
        (by_queue.get(name, traffic.Activity(name)), pauses.get(name), len(fleet.serving(snapshot.fleet, name)))
        for name in sorted(names)
    ]
    return render(request, "queues.html", {"here": "queues", "queues": found})


@action
def pause(request: HttpRequest) -> str:
    values = cleaned(QueueForm(request.POST))
    length = timedelta(minutes=values["minutes"]) if values["minutes"] else None
    queues.pause(values["queue"], actor=actor(request), reason=values["note"], until=length)
    ends = f"for {words.span(length.total_seconds())}" if length else "until it is resumed"
    return f"Paused {values['queue']} {ends}. Jobs that are running will finish."


@action
def resume(request: HttpRequest) -> str:
    values = cleaned(QueueForm(request.POST))
    if not queues.resume(values["queue"], actor=actor(request), note=values["note"]):
        raise Refusal(f"Queue {values['queue']} was not paused.")
    return f"Resumed {values['queue']}."
