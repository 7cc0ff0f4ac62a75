"""The list of schedules, and what an operator can do to one."""

from typing import Any
from urllib.parse import urlencode

from django import forms
from django.http import HttpRequest, HttpResponse

from queueops import api
from queueops.dashboard.shell import submissions
from queueops.dashboard.shell.access import action, actor, answering, guarded, page
from queueops.dashboard.shell.forms import MAX_ID, Refusal, SeenForm, cleaned, default_locale, refuse_a_blank_reason
from queueops.dashboard.shell.notices import Answer
from queueops.dashboard.shell.rendering import render, snapshot_of, url
from queueops.declare import Task
from queueops.display import words
from queueops.display.flow import merged_into
from queueops.display.permissions import OPERATE
from queueops.display.schedules import line
from queueops.models import Job, Schedule
from queueops.queries import schedules as queries
from queueops.queries import tasks
from queueops.queries.clock import seconds_between
from queueops.queries.jobs.events import has_merges
from queueops.queries.schedules import Show
from queueops.recurring.definitions import tick_of
from queueops.rules.states import State
from queueops.store import db
from queueops.store.schedules import declared_schedules, schedule_rows, stored_schedules, ticks

PAGE = 50
_CHOICES = {
    "": "All schedules",
    Show.DECLARED.value: "Declared on a task",
    Show.STORED.value: "Stored",
    Show.PAUSED.value: "Paused",
    Show.TROUBLED.value: "Missed or refused",
}


class Filters(forms.Form):
    q = forms.CharField(label="Search", required=False, max_length=255)
    task = forms.CharField(required=False, max_length=255, strip=False)
    show = forms.ChoiceField(required=False, choices=_CHOICES)
    after = forms.CharField(required=False, max_length=255, strip=False)


class ActionForm(SeenForm):
    """A stored schedule goes by its ``name``, and a declared one by its ``task``."""

    name = forms.CharField(required=False, max_length=255, strip=False)
    task = forms.CharField(required=False, max_length=255, strip=False)
    revision = forms.IntegerField(required=False, min_value=0, max_value=MAX_ID)


@page
def index(request: HttpRequest) -> HttpResponse:
    context: dict[str, Any] = {"here": "schedules", "choices": _CHOICES}
    try:
        given = cleaned(Filters(request.GET))
    except Refusal as refusal:
        context |= {"problem": refusal, "given": dict.fromkeys(Filters.base_fields, "")}
        return render(request, "schedules.html", context)
    now, show = snapshot_of(request).now, Show(given["show"]) if given["show"] else None
    listed = queries.page(now, PAGE, after=given["after"], text=given["q"], task=given["task"], show=show)
    filters = {name: value for name, value in given.items() if value and name != "after"}
    partial = bool(filters or given["after"] or listed.more_after)
    context |= {
        "given": given,
        "filtered": bool(filters),
        "lines": [line(status) for status in listed.statuses],
        "first": given["after"] and url(request, "schedules", **filters),
        "next": listed.more_after and f"?{urlencode(filters | {'after': listed.more_after})}",
        "trouble": partial and show is not Show.TROUBLED and (queries.missed(now) or queries.refused()),
    }
    return render(request, "schedules.html", context)


@guarded(OPERATE, "POST")
def run(request: HttpRequest) -> HttpResponse:
    """Not an ``@action``, because making the job's request runs the project's code, outside any transaction."""

    def act() -> Answer:
        name, stored, values = _which(request)
        if (schedule := schedule_rows.find(name, stored=stored)) is None:
            raise schedule_rows.missing(name, stored=stored)
        with default_locale():
            tick = tick_of(schedule, _task_of(schedule))

        def enqueue() -> Answer:
            if values["revision"] not in (None, getattr(schedule, "revision", None)):
                raise Refusal(f"{name} has been changed since this form was shown. Look at it again first.")
            job = ticks.run_by_hand(tick, actor=actor(request), note=values["note"], seen=values["seen"])
            return Answer(f"{_what_running_did(job)} The schedule goes on as before.")

        return submissions.once(request, enqueue)

    return answering(request, act)


@action
def pause(request: HttpRequest) -> str:
    refuse_a_blank_reason(request.POST)
    name, stored, values = _which(request)
    schedule_rows.pause(name, stored=stored, actor=actor(request), reason=values["note"])
    return f"Paused {name} until it is resumed. The jobs that it has made will still run."


@action
def resume(request: HttpRequest) -> str:
    name, stored, values = _which(request)
    schedule_rows.resume(name, stored=stored, actor=actor(request), note=values["note"], seen=values["seen"])
    return f"Resumed {name}. It goes on from now, without the ticks that fell in the pause."


@action
def delete(request: HttpRequest) -> str:
    name, stored, values = _which(request)
    if not stored:
        raise Refusal(f"The schedule of {name} is declared in the code. Remove it there, or pause it.")
    if not stored_schedules.delete(name, actor=actor(request), note=values["note"], seen=values["revision"]):
        raise schedule_rows.missing(name, stored=True)
    return f"Deleted the schedule {name}. The jobs that it has made stay."


@action
def forget(request: HttpRequest) -> str:
    name, stored, values = _which(request)
    if stored:
        raise Refusal(f"{name} is a stored schedule, so delete it instead.")
    declared_schedules.forget(name, actor=actor(request), note=values["note"])
    return f"Forgot the schedule of {name}. A worker that still declares it will bring it back."


def _what_running_did(job: Job) -> str:
    said = merged_into(job) if has_merges(job.id) else f"Enqueued {job.task} as job {job.id}."
    now = db.now()
    if job.state == State.SCHEDULED and seconds_between(now, job.run_after) > 0:
        said += f" It is not due at once, but {words.relative(job.run_after, now)}. Its own page has Run now."
    return said


def _which(request: HttpRequest) -> tuple[str, bool, dict[str, Any]]:
    """The schedule's name, whether it is a stored one, and the form's values."""
    values = cleaned(ActionForm(request.POST))
    if not (name := values["name"] or values["task"]):
        raise Refusal("The form names no schedule.")
    return name, bool(values["name"]), values


def _task_of(schedule: Schedule) -> Task[..., Any]:
    task: Task[..., Any] = api.get_task(schedule.task)
    if task.func:
        return task
    # Only the workers have its code. If none says where its jobs go, its last job is the best guide.
    if declared := tasks.declared(schedule.task, None):
        return task.using(queue_name=declared.options.get("queue_name"), priority=declared.options.get("priority"))
    last = db.rows(Job).filter(id=schedule.last_job_id or 0, task=schedule.task)
    return task.using(queue_name=last.values_list("queue", flat=True).first())
