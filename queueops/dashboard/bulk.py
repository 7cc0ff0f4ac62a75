"""Act on many jobs: a count before, batches with progress during, and an account after.

No request is long and the server remembers nothing: a run travels with the page, signed, from batch to batch.
"""

import time
from dataclasses import asdict, dataclass, field
from typing import Any

from django import forms
from django.core import signing
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django_htmx.http import HttpResponseClientRedirect

from queueops.dashboard.access import OPERATE, actor, guarded
from queueops.dashboard.forms import MAX_ID, Refusal, cleaned
from queueops.dashboard.rendering import is_htmx, render, snapshot_of, url
from queueops.display import rows
from queueops.display.filters import CursorField, Filter, cursor_text, search_of
from queueops.fields import from_micros, to_micros
from queueops.models import Job
from queueops.queries import causes
from queueops.queries.keyset import Position
from queueops.queries.search import Search
from queueops.rules.states import State
from queueops.store import db, operate
from queueops.store.operate import BULK_BATCH, LEGAL_FROM, Action

TRIAL = 5
REQUEST_SECONDS = 0.7
MOST_SELECTED = 200
_EXAMPLES = 10
_VERBS = {"requeue": "Requeue", "cancel": "Cancel", "complete": "Complete", "run_now": "Run"}
_DONE = {"requeue": "requeued", "cancel": "cancelled", "complete": "marked completed", "run_now": "made due now"}


class Choice(forms.Form):
    action = forms.ChoiceField(choices=[(action, action) for action in Action])
    scope = forms.ChoiceField(choices=[("selected", "selected"), ("matching", "matching")])
    quarantine = forms.BooleanField(required=False)  # Only the quarantine page sets it.
    id = forms.Field(label="Selection", required=False, widget=forms.MultipleHiddenInput)

    def clean_id(self) -> list[int]:
        chosen = self.cleaned_data["id"] or []
        if len(chosen) > MOST_SELECTED:
            raise forms.ValidationError(f"Select at most {MOST_SELECTED} jobs, or act on all that match.")
        return list(dict.fromkeys(forms.IntegerField(min_value=1, max_value=MAX_ID).clean(one) for one in chosen))


class Terms(forms.Form):
    note = forms.CharField(required=False, max_length=500)
    minutes = forms.IntegerField(label="Spread", required=False, min_value=0, max_value=7 * 24 * 60)


@dataclass
class Run:
    action: str
    quarantine: bool
    before: int  # when the count was taken; a job that has changed since is left alone
    filters: dict[str, str]
    selected: list[int] = field(default_factory=list)  # those still to do
    cursor: str = ""  # where to go on among all that match
    total: int = 0
    note: str = ""
    minutes: int = 0
    changed: int = 0
    examples: list[int] = field(default_factory=list)
    skipped: dict[str, int] = field(default_factory=dict)  # how many for each reason
    skipped_examples: list[int] = field(default_factory=list)

    @property
    def handled(self) -> int:
        return self.changed + sum(self.skipped.values())

    @property
    def left(self) -> int:
        return max(self.total - self.handled, 0)

    @property
    def finished(self) -> bool:
        return not self.left or not (self.selected or self.cursor)

    def search(self) -> Search:
        legal = LEGAL_FROM[Action(self.action)]
        among = tuple(state for state in legal if (state is State.QUARANTINED) == self.quarantine)
        return search_of(cleaned(Filter(self.filters)), among)

    def advance(self, size: int, actor: str) -> None:
        ids, self.selected = self.selected[:size], self.selected[size:]
        if self.cursor:
            found = self.search().find(size, CursorField().to_python(self.cursor))
            ids, self.cursor = found.ids, cursor_text(found.rest)
        delays = {job_id: self.minutes * 60 * (self.handled + n) / self.total for n, job_id in enumerate(ids)}
        result = operate.bulk(
            Action(self.action), ids, actor=actor, note=self.note,
            before=from_micros(self.before), quarantined=self.quarantine, delay=delays.__getitem__,
        )  # fmt: skip
        self.changed += len(result.changed)
        self.examples = (self.examples + result.changed)[:_EXAMPLES]
        self.skipped_examples = (self.skipped_examples + list(result.skipped))[:_EXAMPLES]
        for reason in result.skipped.values():
            self.skipped[reason[:120]] = self.skipped.get(reason[:120], 0) + 1


@guarded(OPERATE, "GET", "HEAD", "POST")
def index(request: HttpRequest) -> HttpResponse:
    try:
        if request.method == "POST":
            return _work(request, _unsign(request, request.POST))
        return _show(request, _unsign(request, request.GET), "account") if "run" in request.GET else _count(request)
    except Refusal as refusal:
        return render(request, "bulk/base.html", {"problem": refusal})


def _count(request: HttpRequest) -> HttpResponse:
    choice, now = cleaned(Choice(request.GET)), snapshot_of(request).now
    run = Run(choice["action"], choice["quarantine"], to_micros(now), {})
    if choice["scope"] == "selected":
        if not choice["id"]:
            raise Refusal("No job was selected. Go back and tick at least one.")
        run.selected, run.total = choice["id"], len(choice["id"])
        unfit = db.rows(Job).filter(id__in=run.selected).exclude(state__in=run.search().states).count()
        return _show(request, run, "confirm", rows=rows.read(run.selected[:TRIAL]), unfit=unfit)
    run.filters = {name: request.GET[name] for name in Filter.base_fields if request.GET.get(name) and name != "after"}
    search = run.search()
    described = dict(run.filters)
    # An age such as "2h" would name other jobs with every batch.
    run.filters |= {name: moment.isoformat() for name in ("since", "until") if (moment := getattr(search, name))}
    start = {state: Position(run.before, 0) for state in search.states}
    run.cursor, run.total = cursor_text(dict(start)), search.count(now)
    if cause := causes.find(search.cause):
        described["cause"] = str(cause)
    return _show(request, run, "confirm", rows=rows.read(search.find(TRIAL, dict(start)).ids), described=described)


def _work(request: HttpRequest, run: Run) -> HttpResponse:
    if "note" in request.POST:
        terms = cleaned(Terms(request.POST))
        run.note, run.minutes = terms["note"], terms["minutes"] or 0
    if run.quarantine and not run.note:
        raise Refusal("Resolving quarantine needs a note: go back and say what you found out.")
    trial = "trial" in request.POST
    goal = min(run.handled + TRIAL, run.total) if trial else run.total
    deadline = time.monotonic() + REQUEST_SECONDS
    while not run.finished and run.handled < goal:
        run.advance(min(goal - run.handled, BULK_BATCH), actor(request))
        if time.monotonic() > deadline:
            break
        db.breathe()
    if not (run.finished or trial):
        return _show(request, run, "progress")
    account = url(request, "bulk", run=_sign(request, run))
    return HttpResponseClientRedirect(account) if is_htmx(request) else HttpResponseRedirect(account)


def _show(request: HttpRequest, run: Run, stage: str, **more: Any) -> HttpResponse:
    discarding = run.action == "cancel" and (run.quarantine or run.filters.get("state") == State.DEAD)
    context = {
        "run": run,
        "token": _sign(request, run),
        "verb": "Discard" if discarding else _VERBS[run.action],
        "done": "discarded" if discarding else _DONE[run.action],
        "trial": TRIAL,
        "back": url(request, "quarantine" if run.quarantine else "dead" if run.action == "requeue" else "jobs"),
        "rows": rows.read(run.examples) if stage == "account" else [],
    }
    return render(request, f"bulk/{stage}.html", context | more)


def _sign(request: HttpRequest, run: Run) -> str:
    return signing.dumps(asdict(run), salt=f"queueops.bulk:{request.user.pk}", compress=True)


def _unsign(request: HttpRequest, data: QueryDict) -> Run:
    try:
        return Run(**signing.loads(data.get("run", ""), salt=f"queueops.bulk:{request.user.pk}", max_age=86400))
    except signing.BadSignature:
        raise Refusal("This bulk action is damaged, a day old, or somebody else's. Start it again.") from None
