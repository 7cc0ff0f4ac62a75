"""Which jobs a bulk action is for: chosen on a list, counted, and carried by the confirmation's form."""

import secrets
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

from django import forms
from django.core import signing
from django.http import HttpRequest

from queueops.dashboard.shell.forms import MAX_ID, Refusal, cleaned
from queueops.dashboard.shell.rendering import snapshot_of, url
from queueops.display.filters import Filter, filters_in, search_of
from queueops.display.jobs import rows
from queueops.display.jobs.rows import Row
from queueops.fields import from_micros, to_micros
from queueops.models import Batch, BulkAction, BulkPart, BulkStatus, Job
from queueops.queries.batches import workflows
from queueops.queries.jobs import causes
from queueops.queries.jobs.keyset import Position
from queueops.queries.jobs.search import Cursor, Search
from queueops.rules.states import STOPPED, State
from queueops.store import db
from queueops.store.operator.orders import LEGAL_FROM, Action

MOST_SELECTED = 200
_SHOWN = 5
_IDS_AT_ONCE = 2_000
_LATELY = timedelta(minutes=15)
_LATEST_ACTIONS = 20


class ChoiceForm(forms.Form):
    action = forms.ChoiceField(choices=[(action, action) for action in Action])
    scope = forms.ChoiceField(choices=[("selected", "selected"), ("matching", "matching")])
    quarantine = forms.BooleanField(required=False)  # Only the quarantine page sets it.
    id = forms.Field(label="Selection", required=False, widget=forms.MultipleHiddenInput)

    def clean_id(self) -> list[int]:
        chosen = self.cleaned_data["id"] or []
        if len(chosen) > MOST_SELECTED:
            raise forms.ValidationError(f"Select at most {MOST_SELECTED} jobs, or act on all that match.")
        return list(dict.fromkeys(forms.IntegerField(min_value=1, max_value=MAX_ID).clean(one) for one in chosen))


@dataclass
class Choice:
    action: str
    quarantine: bool
    counted_at: int  # a job that has changed since is left alone
    came_from: str
    selected: list[int] = field(default_factory=list)  # if empty, all that match the filters
    filters: dict[str, str] = field(default_factory=dict)
    described: dict[str, str] = field(default_factory=dict)
    total: int = 0
    discards: bool = False
    key: str = field(default_factory=lambda: secrets.token_hex(32))

    def search(self) -> Search:
        legal = LEGAL_FROM[Action(self.action)]
        among = tuple(state for state in legal if (state is State.QUARANTINED) == self.quarantine)
        return search_of(cleaned(Filter(self.filters)), among)

    def ids(self) -> list[int]:
        if self.selected:
            return self.selected
        search, ids = self.search(), []
        rest = self.start(search)
        while rest:
            found = search.find(_IDS_AT_ONCE, rest)
            ids += found.ids
            rest = found.rest
        return ids

    def start(self, search: Search) -> Cursor:
        return dict.fromkeys(search.states, Position(self.counted_at, 0))


@dataclass(frozen=True)
class Count:
    choice: Choice
    rows: list[Row]  # the first few
    unfit: int = 0  # selected jobs whose state does not allow the action


def count(request: HttpRequest) -> Count:
    asked, now = cleaned(ChoiceForm(request.GET)), snapshot_of(request).now
    filters = filters_in(request.GET)
    came_from = _came_from(request, filters, asked["quarantine"])
    choice = Choice(asked["action"], asked["quarantine"], to_micros(now), came_from)
    cancels = choice.action == Action.CANCEL
    if asked["scope"] == "selected":
        if not asked["id"]:
            raise Refusal("No job was selected. Go back and tick at least one.")
        choice.selected, choice.total = asked["id"], len(asked["id"])
        states = list(db.rows(Job).filter(id__in=choice.selected).values_list("state", flat=True))
        legal = choice.search().states
        fit = [state for state in states if state in legal]
        choice.discards = cancels and bool(fit) and set(fit) <= set(STOPPED)
        return Count(choice, rows.read(choice.selected[:_SHOWN]), len(states) - len(fit))
    choice.filters, choice.described = filters, dict(filters)
    search = choice.search()
    # An age such as "2h" would name other jobs by the time that the action is confirmed.
    moments = {name: getattr(search, name) for name in ("since", "until")}
    choice.filters |= {name: moment.isoformat(timespec="microseconds") for name, moment in moments.items() if moment}
    choice.total, choice.discards = search.count(now), cancels and set(search.states) <= set(STOPPED)
    first = rows.read(search.find(_SHOWN, choice.start(search)).ids)
    if first and (cause := causes.find(search.cause)):
        choice.described["cause"] = _cause_in_words(cause, first[0])
    return Count(choice, first)


def relatives(choice: Choice) -> workflows.Relatives:
    """Where there is no batch, the jobs have no relatives and need not be listed."""
    if not db.rows(Batch).exists():
        return workflows.relatives(choice.action, [])
    ids = choice.search().among(choice.selected) if choice.selected else choice.ids()
    return workflows.relatives(choice.action, ids, despite_amends=False)


def earlier_action(choice: Choice) -> BulkAction | None:
    """An action on some of the same jobs that is unfinished, or has lately done the same to them.

    The browser's Back button leads to a fresh count, which could be confirmed by mistake for the earlier one.
    Only the first jobs of each action are compared, so that this is cheap however many there are.
    """
    lately = from_micros(choice.counted_at) - _LATELY
    candidates = [
        record
        for record in db.rows(BulkAction).exclude(status=BulkStatus.ABANDONED).order_by("-id")[:_LATEST_ACTIONS]
        if record.left or (record.action == choice.action and record.advanced_at > lately)
    ]
    if not candidates or not choice.total:
        return None
    search = choice.search()
    ids = set(choice.selected or search.find(_IDS_AT_ONCE, choice.start(search)).ids)
    for record in candidates:
        part = db.rows(BulkPart).filter(bulk_id=record.pk).order_by("id").first()
        if ids.intersection(record.examples + (part.job_ids if part else [])):
            return record
    return None


def _cause_in_words(cause: causes.Named, sample: Row) -> str:
    # If the error was stored unmasked, so was the cause, where blanking has changed the secret past recognition.
    if not sample.job.error_was_stored_masked:
        return f"{cause.causes[0]}, such as {sample.error}"
    if len(cause.causes) == 1:  # A group that has only one message is named with it.
        cause = causes.Named(cause.causes, cause.causes[0].message)
    return sample.job.text(str(cause))


def _came_from(request: HttpRequest, filters: dict[str, str], quarantine: bool) -> str:
    """The dashboard's page that the browser says it came from, or else a list of the same jobs."""
    try:
        referrer = urlsplit(request.headers.get("Referer", ""))
    except ValueError:
        referrer = urlsplit("")
    lists = [url(request, name) for name in ("overview", "jobs", "dead", "retrying", "quarantine", "task")]
    if referrer.path in lists and referrer.netloc == request.get_host():
        return f"{referrer.path}?{referrer.query}".rstrip("?")
    return url(request, "quarantine" if quarantine else "jobs", **filters)


def sign(request: HttpRequest, choice: Choice) -> str:
    return signing.dumps(asdict(choice), salt=_salt(request), compress=True)


def unsign(request: HttpRequest, token: str) -> Choice:
    try:
        values: dict[str, Any] = signing.loads(token, salt=_salt(request), max_age=86400)
    except signing.BadSignature:
        raise Refusal("This count is damaged, a day old, or somebody else's. Start it again.") from None
    return Choice(**values)


def _salt(request: HttpRequest) -> str:
    return f"queueops.bulk_choice:{request.user.pk}"
