"""Each worker, the verdict on it and the evidence."""

import shlex
from dataclasses import dataclass
from datetime import timedelta

from django import forms
from django.http import HttpRequest, HttpResponse

from queueops.dashboard.shell.access import action, actor, page
from queueops.dashboard.shell.forms import NoteForm, cleaned
from queueops.dashboard.shell.rendering import render, snapshot_of
from queueops.display import words
from queueops.display import workers as worker_words
from queueops.models import Audit
from queueops.problems.base import Survey
from queueops.problems.queues import UnservedQueue
from queueops.queries import deploys, workers
from queueops.queries.jobs import running
from queueops.queries.jobs.running import ClaimedJob
from queueops.queries.workers import JudgedWorker
from queueops.store.workers import ask_to_stop, stop_request


class StopForm(NoteForm):
    worker = forms.CharField(max_length=100)


@dataclass(frozen=True)
class Card:
    judged: JudgedWorker
    running: list[ClaimedJob]
    prefetched: int
    start_error: str
    differs_from: str  # a worker's id
    differences: list[str]
    stop_request: Audit | None


@page
def index(request: HttpRequest) -> HttpResponse:
    snapshot = snapshot_of(request)
    claimed = running.read()
    troubled_first = sorted(snapshot.workers, key=lambda judged: not judged.in_trouble)
    differing = deploys.differences([judged.worker for judged in snapshot.workers if not judged.heartbeat_expired])

    def card(judged: JudgedWorker) -> Card:
        found = differing.get(judged.worker.id)
        differs_from, said = (found.latest.id, worker_words.differences(found)) if found else ("", [])
        asked = stop_request(judged.worker.id) if judged.worker.stopping else None
        return Card(
            judged=judged,
            running=[job for job in claimed.running if job.worker == judged.worker.id],
            prefetched=len([job for job in claimed.prefetched if job.worker == judged.worker.id]),
            start_error=worker_words.start_error(judged),
            differs_from=differs_from,
            differences=said,
            stop_request=asked,
        )

    context = {
        "here": "workers",
        "workers": list(map(card, troubled_first)),
        "unserved": [
            (problem.describe(snapshot.now), shlex.quote(problem.subject))
            for problem in UnservedQueue.find(Survey(snapshot))
        ],
        "differing": len(differing),
        "replaced": workers.replaced_executors(snapshot.now - timedelta(days=1)),
        "lost": workers.lost(snapshot.now - timedelta(days=1)),
    }
    return render(request, "workers.html", context)


@action
def stop(request: HttpRequest) -> str:
    values = cleaned(StopForm(request.POST))
    ask_to_stop(values["worker"], actor=actor(request), note=values["note"])
    return f"Asked worker {words.worker_name(values['worker'])} to stop. It claims no more and lets its jobs finish."
