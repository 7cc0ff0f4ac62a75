"""Recurring jobs."""

from django import forms
from django.http import HttpRequest, HttpResponse

from queueops import api
from queueops.dashboard.access import action, actor, page
from queueops.dashboard.forms import Refusal, SeenForm, cleaned
from queueops.dashboard.rendering import render, snapshot_of
from queueops.models import Job, Schedule
from queueops.queries.schedules import read as read_schedules
from queueops.rules.cron import Cron
from queueops.store import db, schedules


class ScheduleForm(SeenForm):
    task = forms.CharField(max_length=255, strip=False)


@page
def index(request: HttpRequest) -> HttpResponse:
    found = [
        (status, Cron(status.schedule.cron, status.schedule.timezone).in_words())
        for status in read_schedules(snapshot_of(request).now)
    ]
    return render(request, "schedules.html", {"here": "schedules", "schedules": found})


@action
def run(request: HttpRequest) -> str:
    values = cleaned(ScheduleForm(request.POST))
    schedule = db.rows(Schedule).filter(task=values["task"]).first()
    if schedule is None:
        raise Refusal(f"{values['task']} has no schedule.")
    task = api.get_task(schedule.task)
    if task.func is None:  # Only the workers have its code, so its last job is the best guide to its queue.
        task = task.using(
            queue_name=db.rows(Job).filter(id=schedule.last_job_id or 0).values_list("queue", flat=True).first()
        )
    job = schedules.run_by_hand(
        schedule.task, task.request((), {}), actor=actor(request), note=values["note"], seen=values["seen"]
    )
    return f"Enqueued {job.task} as job {job.id}. The schedule goes on as before."


@action
def forget(request: HttpRequest) -> str:
    values = cleaned(ScheduleForm(request.POST))
    schedules.forget(values["task"], actor=actor(request), note=values["note"])
    return f"Forgot the schedule of {values['task']}. A worker that still declares it will bring it back."
