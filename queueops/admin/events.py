"""Events, as a list of their own and on a job's page."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

from django import forms
from django.contrib import admin
from django.db.models import Case, F, Prefetch, Q, QuerySet, When

from queueops.admin.base import PAGE, AdminPage, PagedAdmin, ReadOnly, clock, preformatted
from queueops.display import flow
from queueops.display.jobs.shown import ShownEvent, ShownJob
from queueops.models import Event, Job
from queueops.queries.jobs.events import read as read_history
from queueops.queries.jobs.job_rows import for_lists
from queueops.rules.states import Kind, Reason
from queueops.store import db

if TYPE_CHECKING:
    Inline = admin.TabularInline[Event, Job]
    InlineFormSet = forms.BaseInlineFormSet[Event, Job, Any]
else:
    Inline = admin.TabularInline
    InlineFormSet = forms.BaseInlineFormSet

INLINE = 50
WINDOW = 10_000  # how many events one request reads for a filter that no index serves


class Columns:
    """Notes and tracebacks are masked, because they often quote the job's arguments."""

    def when(self, event: Event) -> str:
        return clock(event.at)

    @admin.display(description="Note")
    def masked_note(self, event: Event) -> str:
        merges = getattr(event, "merges", 0)  # on a job's page, where one event stands for a run of them
        shown = _shown(event)
        return ": ".join(filter(None, [flow.merged(merges) if merges else "", shown.note if shown else ""]))

    @admin.display(description="Step")
    def masked_step(self, event: Event) -> str:
        return shown.step if (shown := _shown(event)) else ""

    @admin.display(description="Detail")
    def masked_detail(self, event: Event) -> str:
        return preformatted(shown.detail(indent=2)) if (shown := _shown(event)) else ""


def _shown(event: Event) -> ShownEvent | None:
    """None if the job has been pruned this moment: without its payload, its secrets are not known."""
    job = getattr(event, "job", None)
    return ShownJob(job).event(event) if job else None


def _of_job(job_id: int) -> QuerySet[Event]:
    # `+ 0` keeps a planner with poor statistics from walking the whole primary key to save itself a small sort.
    return db.rows(Event).filter(job_id=job_id).order_by((F("id") + 0).desc())


class LatestEvents(InlineFormSet):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        history = read_history(self.instance.id, INLINE)
        merges = Case(*(When(id=last, then=count) for last, count in history.merges.items()), default=0)
        latest = [event.id for event in history.events[-INLINE:]]
        self.queryset = self.instance.events.filter(id__in=latest).annotate(merges=merges)


class EventInline(ReadOnly, Columns, Inline):
    model = Event
    formset = LatestEvents
    verbose_name_plural = f"Events (at most the latest {INLINE})"
    fields = readonly_fields = ("when", "kind", "state", "reason", "attempt", "actor", "masked_step", "masked_note")
    show_change_link = True


class EventQuery(forms.Form):
    q = forms.CharField(label="Search", required=False, max_length=255)
    job = forms.IntegerField(required=False, min_value=0, max_value=2**63 - 1)
    kind = forms.ChoiceField(required=False, choices=[(kind, kind) for kind in Kind])
    reason = forms.ChoiceField(required=False, choices=[(reason, reason) for reason in Reason])
    after = forms.IntegerField(label="Page", required=False, min_value=0, max_value=2**63 - 1)


class EventAdmin(Columns, PagedAdmin):
    query_form = EventQuery
    list_display = ("id", "when", "of_job", "kind", "reason", "actor", "masked_note")
    search_fields = ("actor",)
    search_help_text = "A number finds the events of that job. Other text is sought in actors and notes."
    fields = readonly_fields = (
        "of_job",
        "when",
        "kind",
        "state",
        "reason",
        "attempt",
        "actor",
        "masked_step",
        "masked_note",
        "masked_detail",
    )

    def find(self, asked: dict[str, Any]) -> AdminPage:
        text, job_id = asked["q"], asked["job"]
        if job_id is None and re.fullmatch(r"#?[0-9]{1,18}", text):
            text, job_id = "", int(text.lstrip("#"))
        events = db.rows(Event).order_by("-id") if job_id is None else _of_job(job_id)
        events = events if asked["after"] is None else events.filter(id__lt=asked["after"])
        test = Q(**{name: asked[name] for name in ("kind", "reason") if asked[name]})
        if text:
            test &= Q(actor__icontains=text) | Q(note__icontains=text)
        floor = _floor(events) if test else None
        # A match inside a masked secret would let a search spell the secret out, if only by the link to another page.
        candidates = _in_chunks(events.filter(test, id__gte=floor or 0))
        visible = (row for row in candidates if text.casefold() in f"{row.actor}\n{self.masked_note(row)}".casefold())
        rows = list(islice(visible, PAGE + 1))
        if len(rows) > PAGE:
            return AdminPage(rows[:PAGE], str(rows[PAGE - 1].id))
        return AdminPage(rows, str(floor), f"{WINDOW:,} events") if floor else AdminPage(rows)

    def filter_choices(self) -> dict[str, Iterable[str]]:
        return {"kind": Kind, "reason": Reason}

    @admin.display(description="Job")
    def of_job(self, event: Event) -> str:
        return self.link(str(getattr(event, "job", event.job_id)), "job_change", event.job_id)


def _in_chunks(events: QuerySet[Event]) -> Iterator[Event]:
    """The latest first, each with its job."""
    rest = events = events.defer("detail").prefetch_related(Prefetch("job", for_lists().defer("error")))
    while chunk := list(rest[: PAGE + 1]):
        yield from chunk
        if len(chunk) <= PAGE:
            return
        rest = events.filter(id__lt=chunk[-1].id)


def _floor(events: QuerySet[Event]) -> int | None:
    """The id at which the window ends, if there are events beyond it."""
    edge = list(events.values_list("id", flat=True)[WINDOW - 1 : WINDOW + 1])
    return edge[0] if len(edge) == 2 else None
