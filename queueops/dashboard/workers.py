"""Each worker, the verdict on it and the evidence."""

from datetime import timedelta

from django import forms
from django.http import HttpRequest, HttpResponse

from queueops.dashboard.access import action, actor, page
from queueops.dashboard.forms import NoteForm, cleaned
from queueops.dashboard.rendering import render, snapshot_of
from queueops.display import words
from queueops.queries import workers
from queueops.store.workers import ask_to_stop


class StopForm(NoteForm):
    worker = forms.CharField(max_length=100)


@page
def index(request: HttpRequest) -> HttpResponse:
    snapshot = snapshot_of(request)
    running = workers.running_jobs()
    troubled_first = sorted(snapshot.workers, key=lambda judged: not judged.in_trouble)
    context = {
        "here": "workers",
        "workers": [(judged, running[judged.worker.id]) for judged in troubled_first],
        "lost": workers.lost(snapshot.now - timedelta(days=1)),
    }
    return render(request, "workers.html", context)


@action
def stop(request: HttpRequest) -> str:
    values = cleaned(StopForm(request.POST))
    ask_to_stop(values["worker"], actor=actor(request), note=values["note"])
    return f"Asked worker {words.worker_name(values['worker'])} to stop. It claims no more and lets its jobs finish."
