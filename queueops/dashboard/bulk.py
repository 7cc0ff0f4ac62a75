"""Act on many jobs: a count to confirm, and then a stored action with a page of its own."""

from typing import Any

from django import forms
from django.http import Http404, HttpRequest, HttpResponse

from queueops.dashboard import bulk_choice, bulk_runner
from queueops.dashboard.shell.access import action, actor, answering, guarded, page
from queueops.dashboard.shell.forms import MAX_ID, NoteForm, Refusal, SeenForm, cleaned
from queueops.dashboard.shell.notices import Answer
from queueops.dashboard.shell.rendering import render, snapshot_of, url
from queueops.display import bulk as bulk_words
from queueops.display.batches import also_changes
from queueops.display.jobs import rows
from queueops.display.permissions import OPERATE
from queueops.fields import from_micros
from queueops.models import BulkAction
from queueops.queries.clock import seconds_between
from queueops.store import db
from queueops.store.operator import bulk_actions
from queueops.store.operator.orders import Action

TRIAL = 5
_STALLED_AFTER = 15  # seconds in which an action that is under way has got no further


class Terms(NoteForm):
    minutes = forms.IntegerField(label="Spread", required=False, min_value=0, max_value=7 * 24 * 60)
    trial = forms.BooleanField(required=False)


@guarded(OPERATE, "GET", "HEAD", "POST")
def index(request: HttpRequest) -> HttpResponse:
    if request.method == "POST":
        return answering(request, lambda: _begin(request))
    try:
        if "run" in request.GET:
            raise Refusal("This link names no stored action. The audit has what it did. Start it again for the rest.")
        count = bulk_choice.count(request)
    except Refusal as refusal:
        return render(request, "bulk/base.html", {"problem": refusal})
    context = {
        "choice": count.choice,
        "rows": count.rows,
        "unfit": count.unfit,
        "also": also_changes(count.choice.action, bulk_choice.relatives(count.choice)),
        "earlier": bulk_choice.earlier_action(count.choice),
        "token": bulk_choice.sign(request, count.choice),
        "verb": bulk_words.verb(count.choice.action, count.choice.discards),
        "trial": TRIAL,
    }
    return render(request, "bulk/confirm.html", context)


def _begin(request: HttpRequest) -> Answer:
    """It needs no receipt: each count has a key that begins one action at most, whichever button is pressed."""
    choice, terms = bulk_choice.unsign(request, request.POST.get("run", "")), cleaned(Terms(request.POST))
    if choice.quarantine and not terms["note"]:
        raise Refusal("Resolving quarantine needs a note: say what you found out.")
    plan = bulk_actions.Plan(
        action=Action(choice.action),
        actor=actor(request),
        note=terms["note"],
        counted_at=from_micros(choice.counted_at),
        total=choice.total,
        described=list(choice.described.items()),
        quarantined=choice.quarantine,
        discards=choice.discards,
        minutes=terms["minutes"] or 0,
        trial=TRIAL if terms["trial"] else None,
        came_from=choice.came_from,
        key=choice.key,
    )
    record = bulk_actions.begin(plan, choice.ids())
    bulk_runner.carry_on(record.pk)
    return Answer("", leads_to=url(request, "bulk-action", record.pk))


@page
def show(request: HttpRequest, bulk_id: int) -> HttpResponse:
    record = db.rows(BulkAction).filter(pk=min(bulk_id, MAX_ID)).first()
    if record is None:
        raise Http404(f"There is no bulk action {bulk_id}.")
    history: list[dict[str, Any]] = [turn | {"at": from_micros(turn["at"])} for turn in record.history]
    context = {
        "here": "audit",
        "bulk": record,
        "verb": bulk_words.verb(record.action, record.discards),
        "history": history,
        "is_stalled": seconds_between(record.advanced_at, snapshot_of(request).now) > _STALLED_AFTER,
        "falling_due": _falling_due(request, record),
        "trial": bulk_words.trial(record),
        "rows": rows.read(record.examples),
        "back": record.came_from or url(request, "audit"),
    }
    return render(request, "bulk/account.html", context)


@action
def stop(request: HttpRequest, bulk_id: int) -> str:
    record = bulk_actions.stop(min(bulk_id, MAX_ID), actor=actor(request), note=cleaned(NoteForm(request.POST))["note"])
    said = f"Stopped: {bulk_words.outcome(record)}, and {record.left:,} not touched."
    return f"{said} Those already scheduled will still run." if _falling_due(request, record) else said


@action
def resume(request: HttpRequest, bulk_id: int) -> str:
    record = bulk_actions.resume(min(bulk_id, MAX_ID), actor=actor(request), **cleaned(SeenForm(request.POST)))
    db.after_commit(lambda: bulk_runner.carry_on(record.pk))
    return f"Resumed, with {record.left:,} to go."


def _falling_due(request: HttpRequest, record: BulkAction) -> bool:
    return record.last_due is not None and record.last_due > snapshot_of(request).now
