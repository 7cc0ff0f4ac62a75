"""Each queue, who serves it, and its pause."""

from datetime import timedelta

from django import forms
from django.http import HttpRequest, HttpResponse

from queueops.dashboard import pauses
from queueops.dashboard.shell.access import action, actor, page
from queueops.dashboard.shell.forms import Refusal, SeenForm, cleaned, refuse_a_blank_reason
from queueops.dashboard.shell.rendering import render, snapshot_of
from queueops.display import words
from queueops.display.queues import declared
from queueops.models import Breaker, JobPause
from queueops.queries.figures import activity
from queueops.queries.figures.activity import Activity
from queueops.queries.figures.rollups import PERIODS
from queueops.queries.queues import known
from queueops.store.operator import queues


class QueueForm(SeenForm):
    queue = forms.CharField(max_length=100, strip=False)
    minutes = forms.IntegerField(required=False, min_value=1, max_value=366 * 24 * 60)


@page
def index(request: HttpRequest) -> HttpResponse:
    snapshot = snapshot_of(request)
    by_queue = activity.read(snapshot, PERIODS["1h"], count_scheduled=True).by_queue()
    found = [
        (by_queue.get(name, Activity(name)), snapshot.pauses.get(name), len(snapshot.serving(name)))
        for name in known(snapshot, {*by_queue, *declared()})
    ]
    holders: list[Breaker | JobPause] = [*snapshot.breakers.values(), *snapshot.job_pauses.values()]
    context = {
        "here": "queues",
        "queues": found,
        "pauses": pauses.rows(holders[: pauses.SHOWN], snapshot.now),
        "more_pauses": max(len(holders) - pauses.SHOWN, 0),
    }
    return render(request, "queues.html", context)


@action
def pause(request: HttpRequest) -> str:
    refuse_a_blank_reason(request.POST)
    values = cleaned(QueueForm(request.POST))
    length = timedelta(minutes=values["minutes"]) if values["minutes"] else None
    if earlier := queues.pause_unless_paused(
        values["queue"], actor=actor(request), reason=values["note"], until=length
    ):
        why = f" ({earlier.reason})" if earlier.reason else ""
        raise Refusal(f"Already paused by {earlier.actor or 'someone'}{why}. To change that pause, resume it first.")
    ends = f"for {words.span(length.total_seconds())}" if length else "until it is resumed"
    return f"Paused {values['queue']} {ends}. Jobs that are running will finish."


@action
def resume(request: HttpRequest) -> str:
    values = cleaned(QueueForm(request.POST))
    if not queues.resume_as_shown(values["queue"], values["seen"], actor=actor(request), note=values["note"]):
        raise Refusal(f"Queue {values['queue']} was not paused.")
    return f"Resumed {values['queue']}."
