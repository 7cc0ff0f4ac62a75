"""Create or edit a stored schedule, and see its next runs before saving it."""

import functools
import zoneinfo
from collections.abc import Mapping
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from django import forms
from django.http import Http404, HttpRequest, HttpResponse

from queueops.dashboard.schedule_form import ScheduleForm, TimingForm
from queueops.dashboard.shell import notices, rendering, submissions
from queueops.dashboard.shell.access import actor, guarded
from queueops.dashboard.shell.forms import Refusal, cleaned
from queueops.dashboard.shell.notices import Answer
from queueops.display import schedules
from queueops.display.permissions import ENQUEUE, OPERATE, has_permission
from queueops.display.queues import unknown_warning
from queueops.exceptions import InvalidJob, InvalidTransition
from queueops.models import StoredSchedule
from queueops.recurring.definitions import checked_name
from queueops.rules.options import queue_name_warning
from queueops.rules.schedules.cron import Cron
from queueops.store import db
from queueops.store.schedules import stored_schedules

RUNS = 3


class Which(forms.Form):
    name = forms.CharField(required=False, max_length=255, strip=False)


@guarded(OPERATE, "GET", "HEAD", "POST")
def index(request: HttpRequest) -> HttpResponse:
    """With ``?name=`` it edits. The script asks for the page with another timing to refresh the preview."""
    if not has_permission(request, ENQUEUE):
        return rendering.problem(request, 403, "Not allowed", f"This needs the permission {ENQUEUE}.")
    try:
        name = cleaned(Which(request.GET))["name"]
    except Refusal as refusal:
        raise Http404(str(refusal)) from None
    old = db.rows(StoredSchedule).filter(name=name).first() if name else None
    if name and not old:
        gone = f"No schedule named {name} is stored."
        if request.method != "POST":
            raise Http404(gone)
        return notices.redirect(request, Answer(f"{gone} It was deleted meanwhile.", "bad"), _list(request))
    asked = {key: request.GET[key] for key in ("task", *TimingForm.base_fields) if key in request.GET}
    form = ScheduleForm(request.POST if request.method == "POST" else None, old, asked)
    if "preview" not in request.POST and form.is_valid():
        try:
            return notices.redirect(request, _save(request, form), request.get_full_path())
        except (InvalidJob, InvalidTransition) as refusal:
            form.add_error(None, str(refusal))
    if "preview" in request.POST:
        form.errors.clear()  # The rest of the form need not be complete yet.
    context = {
        "here": "schedules",
        "form": form,
        "old": old,
        "address": request.path + (f"?{urlencode({'name': name})}" if name else ""),
        "meta": old and old.meta_json and schedules.meta_of(old),
        "zones": _zones(),
        "preview": _preview(form.data if form.is_bound else form.initial, old, rendering.snapshot_of(request).now),
    }
    return rendering.render(request, "schedules/edit.html", context)


def _save(request: HttpRequest, form: ScheduleForm) -> Answer:
    values = form.cleaned_data
    name, wanted = checked_name(values["name"]), form.definition()
    seen = values["seen"] if form.old else stored_schedules.NEW
    warning = (wanted.queue and (queue_name_warning(wanted.queue) or unknown_warning(wanted.queue))) or ""

    def act() -> Answer:
        changed = stored_schedules.put(name, wanted, actor=actor(request), note=values["note"], seen=seen)
        next_at = db.rows(StoredSchedule).get(name=name).next_at
        done = f"{'Saved' if form.old else 'Created'} {name}." if changed else f"Nothing in {name} was changed."
        when = f"Its next run is on {schedules.in_own_zone(next_at, wanted.timing)}." if next_at else "It stays paused."
        said = f"{done} {when} {warning}"
        return Answer(said.strip(), "warn" if warning else "good", _list(request, q=name))

    return submissions.once(request, act)


def _preview(typed: Mapping[str, Any], old: StoredSchedule | None, now: datetime) -> dict[str, Any]:
    form = TimingForm(typed)
    try:
        cleaned(form)
        when = form.timing()
    except (Refusal, InvalidJob) as refusal:
        return {"problem": str(refusal)}
    if when is None:
        return {}
    paused = bool(old and old.paused_at)
    due = old.next_at if old and old.timing == when and not paused else None
    return {
        "said": schedules.in_words(when) + (f", in {when.timezone}" if isinstance(when, Cron) else ""),
        "runs": [(schedules.in_own_zone(run, when), run) for run in schedules.next_runs(when, now, RUNS, due)],
        "paused": paused,
    }


def _list(request: HttpRequest, **filters: str) -> str:
    return rendering.url(request, "schedules", **filters)


@functools.cache
def _zones() -> list[str]:
    return sorted(zoneinfo.available_timezones())
