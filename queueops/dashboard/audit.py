"""Who did what, when and why."""

from django import forms
from django.http import HttpRequest, HttpResponse

from queueops.dashboard.shell.access import page
from queueops.dashboard.shell.forms import MAX_ID, Refusal, cleaned
from queueops.dashboard.shell.rendering import render
from queueops.models import Audit, BulkAction
from queueops.store import db

PAGE = 50


class Paging(forms.Form):
    before = forms.IntegerField(required=False, min_value=1, max_value=MAX_ID)


@page
def index(request: HttpRequest) -> HttpResponse:
    try:
        before = cleaned(Paging(request.GET))["before"]
    except Refusal as refusal:
        return render(request, "audit.html", {"here": "audit", "problem": refusal})
    newest = db.rows(Audit).order_by("-id")
    entries = list((newest.filter(id__lt=before) if before else newest)[: PAGE + 1])
    older = entries[PAGE - 1].pk if len(entries) > PAGE else None
    bulks = db.rows(BulkAction).in_bulk([entry.pk for entry in entries], field_name="audit_id")
    shown = [(entry, _around_link(entry, bulks.get(entry.pk)), bulks.get(entry.pk)) for entry in entries[:PAGE]]
    return render(request, "audit.html", {"here": "audit", "entries": shown, "older": older, "paged": before})


def _around_link(entry: Audit, bulk: BulkAction | None) -> tuple[str, str, str]:
    """The link to an entry's job follows the name of its task, ahead of any other jobs or steps."""
    return entry.target.partition(", ") if entry.job_id and not bulk else (entry.target, "", "")
