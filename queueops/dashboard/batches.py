"""The list of batches, one batch with its members, and what can be done to a batch as a whole."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from django import forms
from django.http import Http404, HttpRequest, HttpResponse

from queueops.dashboard.job_page.time_axis import Stretch
from queueops.dashboard.shell.access import action, actor, page
from queueops.dashboard.shell.advice import with_dashboard_advice
from queueops.dashboard.shell.forms import MAX_ID, Refusal, SeenForm, cleaned
from queueops.dashboard.shell.rendering import render, snapshot_of
from queueops.display import batches as wording
from queueops.display import words
from queueops.display.jobs import rows
from queueops.fields import to_micros
from queueops.models import Job
from queueops.queries.batches import batch_summaries, members
from queueops.queries.batches.batch_summaries import Summary, Which
from queueops.queries.batches.members import Part
from queueops.rules.workflows import BatchAction
from queueops.store import db
from queueops.store.batches import batch_actions, families
from queueops.store.operator import one_job
from queueops.store.operator.orders import Action, and_others

PAGE = 20
MEMBERS = 50
CAUSES_IN_LIST = 3
CARRY_ON_FOR = 0.3  # seconds of a request; workers do the rest
_THINNEST = 0.6  # percent of a bar, so that one dead job in a million shows
_TONES = {"open": "running", "failed": "dead", "ended": "neutral", "cancelling": "cancelled", "retrying": "ready"}


class Listing(forms.Form):
    show = forms.ChoiceField(required=False, choices=[(which, which) for which in Which])
    singles = forms.BooleanField(required=False)
    before = forms.IntegerField(required=False, min_value=1, max_value=MAX_ID)


class Members(forms.Form):
    state = forms.ChoiceField(required=False, choices=[(part, part) for part in Part])
    after = forms.IntegerField(required=False, min_value=0, max_value=MAX_ID)


@dataclass(frozen=True)
class Segment:
    part: Part
    amount: str
    stretch: Stretch


@dataclass(frozen=True)
class Card:
    """A batch as the templates show it."""

    summary: Summary
    title: str
    status: str
    tone: str
    progress: str
    time_left: str
    waiter_stands: str
    segments: list[Segment]
    retries: str  # what each action would do; empty if there is nothing for it to do
    cancels: str
    seen: int  # when it was last retried or cancelled, by which a stale form is known


def card_of(summary: Summary) -> Card:
    status = wording.status(summary)
    return Card(
        summary=summary,
        title=wording.title(summary),
        status=status,
        tone=_TONES.get(status, status),
        progress=wording.progress(summary),
        time_left=wording.time_left(summary),
        waiter_stands=wording.waiter_stands(summary),
        segments=_segments(summary),
        retries=wording.retry_would(summary) if summary.batch.action_after is None else "",
        cancels=wording.cancel_would(summary) if status != "cancelling" else "",
        seen=_seen(summary),
    )


def _seen(summary: Summary) -> int:
    return to_micros(summary.batch.action_at) if summary.batch.action_at else 0


def _segments(summary: Summary) -> list[Segment]:
    total = summary.batch.total
    shares = {part: max(100 * summary.parts[part] / total, _THINNEST) for part in Part if summary.parts[part]}
    found, left = [], 0.0
    for part, share in shares.items():
        width = 100 * share / sum(shares.values())
        stretch = Stretch(round(left, 2), round(width, 2))
        found.append(Segment(part, wording.amount(summary, summary.parts[part]), stretch))
        left += width
    return found


@page
def index(request: HttpRequest) -> HttpResponse:
    try:
        asked = cleaned(Listing(request.GET))
    except Refusal as refusal:
        return render(request, "batches.html", {"here": "batches", "problem": refusal})
    which = Which(asked["show"] or Which.ALL)
    found = batch_summaries.page(PAGE, asked["before"], which, singles=asked["singles"])
    summaries = batch_summaries.summaries(found.batches, snapshot_of(request).now, CAUSES_IN_LIST)
    context = {
        "here": "batches",
        "cards": list(map(card_of, summaries)),
        "which": which,
        "tabs": {Which.ALL: "All", Which.OPEN: "Open", Which.FAILED: "With failures"},
        "singles": asked["singles"],
        "paged": asked["before"],
        "older": found.before,
    }
    return render(request, "batches.html", context)


@page
def show(request: HttpRequest, batch_id: int) -> HttpResponse:
    now = snapshot_of(request).now
    if not (summary := batch_summaries.summary(batch_id, now)):
        raise Http404(f"There is no batch {batch_id}. A batch is pruned after its jobs.")
    context: dict[str, Any] = {"here": "batches", "card": card_of(summary), "why": wording.sentence(summary, now)}
    try:
        asked = cleaned(Members(request.GET))
    except Refusal as refusal:
        asked, context["problem"] = {"state": "", "after": None}, refusal
    found = members.page(batch_id, Part(asked["state"]) if asked["state"] else None, MEMBERS, asked["after"] or 0)
    context |= {"state": asked["state"], "rows": rows.read(found.ids), "paged": asked["after"], "after": found.after}
    return render(request, "batch.html", context)


@action
def retry(request: HttpRequest, batch_id: int) -> str:
    before, after = _act(request, batch_id, BatchAction.RETRY)
    if after.batch.action_after is not None:
        return f"Retrying batch {batch_id}. Workers requeue the rest of its dead jobs."
    revived = before.waiter and after.waiter and before.waiter.finished_at and not after.waiter.finished_at
    waiter = f" Job {after.batch.waiter_id} waits for it again." * bool(revived)
    below = wording.children(before, BatchAction.RETRY)
    return f"Requeued {wording.jobs(before, before.dead)} of batch {batch_id}{below}.{waiter}"


@action
def cancel(request: HttpRequest, batch_id: int) -> str:
    before, after = _act(request, batch_id, BatchAction.CANCEL)
    if after.batch.action_after is not None:
        return f"Cancelling batch {batch_id}. Workers cancel the rest of its jobs, and start none of them."
    cancelled = after.parts[Part.CANCELLED] - before.parts[Part.CANCELLED]
    said = (
        f"Cancelled {wording.jobs(after, cancelled)} of batch {batch_id}{wording.children(before, BatchAction.CANCEL)}."
    )
    if running := after.parts[Part.RUNNING]:
        said += f" Asked {words.counted(running, 'running job')} to stop."
    if held := after.parts[Part.QUARANTINED]:
        said += f" Left {words.counted(held, 'job')} in quarantine."
    return said


def _act(request: HttpRequest, batch_id: int, what: BatchAction) -> tuple[Summary, Summary]:
    """Returns the batch before and after."""
    values = cleaned(SeenForm(request.POST))
    batch_actions.lock(batch_id)
    if not (before := batch_summaries.summary(batch_id, db.now())):
        raise Refusal(f"Batch {batch_id} does not exist.")
    batch, card = before.batch, card_of(before)
    has_work = card.cancels if what is BatchAction.CANCEL else card.retries
    under_way = batch.action_after is not None
    if values["seen"] not in (None, card.seen) or (under_way and not has_work):
        done = "cancelled" if batch.action == BatchAction.CANCEL else "retried"
        raise Refusal(f"Meanwhile batch {batch_id} was {done} by {batch.action_actor or 'someone'}. Look at it again.")
    if not has_work:
        raise Refusal(f"Batch {batch_id} has no job to {what}.")
    confirmed = "despite_amends" in request.POST
    with with_dashboard_advice():
        batch_actions.begin(batch_id, what, actor=actor(request), note=values["note"], despite_amends=confirmed)
    carry_on([batch_id])
    return before, batch_summaries.summary(batch_id, db.now()) or before


def cancel_with_children(job_id: int, **signed: Any) -> tuple[Job, str]:
    """Cancel one job. Returns it with the words for the children that go with it."""
    children = families.cancelled_with([min(job_id, MAX_ID)])
    job = one_job.cancel(job_id, **signed)
    carry_on(families.batches_cancelled_with([job.id]))
    return job, and_others(Action.CANCEL, children)


def carry_on(batch_ids: Collection[int]) -> None:
    """Long enough to finish with a small batch, so that this works with no worker running."""
    batch_actions.finish(batch_ids, within=CARRY_ON_FOR)
