"""A form to enqueue a registered task."""

import inspect
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse

from queueops import registry
from queueops.dashboard.shell import notices, submissions
from queueops.dashboard.shell.access import actor, guarded
from queueops.dashboard.shell.forms import JSONField, NoteForm, default_locale
from queueops.dashboard.shell.notices import Answer
from queueops.dashboard.shell.rendering import render, url
from queueops.declare import Task
from queueops.display.flow import key_of_pruned, merged_into
from queueops.display.permissions import ENQUEUE, VIEW, has_permission
from queueops.display.queues import unknown_warning
from queueops.exceptions import IdempotencyConflict, InvalidJob
from queueops.fields import to_micros
from queueops.models import Job
from queueops.queries.jobs.events import has_merges
from queueops.rules.arguments.callables import job_signature
from queueops.rules.options import queue_name_warning
from queueops.rules.requests import Request
from queueops.store import audit, db
from queueops.store.jobs.enqueue import enqueue
from queueops.store.vendors.base import Vendor


class EnqueueForm(NoteForm):
    task = forms.ChoiceField(
        choices=lambda: [("", "Choose a task"), *((task.name, _call_of(task)) for task in _offered())]
    )
    kwargs = JSONField(
        label="Arguments",
        help_text="A JSON object of keyword arguments.",
        widget=forms.Textarea({"rows": 5, "class": "mono", "placeholder": '{"order_id": 42}', "spellcheck": "false"}),
    )
    queue = forms.CharField(required=False, max_length=100, help_text="Empty: the task's own.")
    priority = forms.IntegerField(required=False, min_value=-100, max_value=100, help_text="Higher goes first.")
    delay = forms.FloatField(required=False, min_value=0, help_text="Seconds from now.")
    key = forms.CharField(required=False, max_length=255, help_text="The same key never makes a second job.")
    meta = JSONField(
        help_text="A JSON object for middleware.",
        widget=forms.TextInput({"class": "mono", "placeholder": '{"tenant": "acme"}', "spellcheck": "false"}),
    )

    @default_locale()
    def request(self) -> Request:
        values = self.cleaned_data
        task = registry.find_available(values["task"])
        assert task
        kwargs = {} if values["kwargs"] is None else values["kwargs"]
        if not isinstance(kwargs, dict):
            raise InvalidJob('The arguments must be a JSON object, such as {"order_id": 42}.')
        try:
            _signature(task).bind(**kwargs)
        except TypeError as error:
            raise InvalidJob(f"These arguments do not fit {_call_of(task)}: {error}.") from None
        options = {"queue_name": values["queue"] or None, "priority": values["priority"], "run_after": values["delay"]}
        return task.using(key=values["key"] or None, meta=values["meta"], **options).request((), kwargs)


@guarded(ENQUEUE, "GET", "HEAD", "POST")
def index(request: HttpRequest) -> HttpResponse:
    broken = [failure.module for failure in registry.import_failures()]  # by name only: an error could hold a secret
    form = EnqueueForm(request.POST if request.method == "POST" else None, initial={"task": request.GET.get("task")})
    if form.is_valid():
        try:
            answer = enqueue_once(request, form.request(), form.cleaned_data["note"])
        except (InvalidJob, IdempotencyConflict) as refusal:
            form.add_error(None, str(refusal))
        else:
            return notices.redirect(request, answer, request.path)
    return render(request, "enqueue.html", {"form": form, "any_tasks": bool(_offered()), "broken": broken})


def enqueue_once(request: HttpRequest, wanted: Request, note: str) -> Answer:
    warning = queue_name_warning(wanted.queue) or unknown_warning(wanted.queue)

    def act() -> Answer:
        job, new, merged = _enqueue_audited(wanted, actor(request), note)
        if job.pruned:
            return Answer(key_of_pruned(job), "warn")
        page = url(request, "job", job.id) if has_permission(request, VIEW) else ""
        if merged:
            return Answer(merged_into(job), "good", page)
        if not new:
            return Answer(f"Job {job.id} already has that key, so nothing was added.", "warn", page)
        return Answer(f"Enqueued job {job.id}. {warning}".strip(), "warn" if warning else "good", page)

    return submissions.once(request, act)


@db.write
def _enqueue_audited(tx: Vendor, request: Request, actor: str, note: str) -> tuple[Job, bool, bool]:
    """The job, whether it is new, and whether the enqueue was merged into it. If neither, its key was taken."""
    started = tx.now
    job = enqueue(request, actor=actor, note=note)
    merged = request.key is None and has_merges(job.id)
    new = not merged and not job.pruned and to_micros(job.enqueued_at) >= started
    if new or merged:
        said = f"Merged into the waiting job. {note}".strip() if merged else note
        audit.record(tx, actor, "enqueue", job.task, said, job.id)
    return job, new, merged


def _offered() -> list[Task[..., Any]]:
    return [task for task in registry.available_tasks() if not task.why_not_by_hand]


def _signature(task: Task[..., Any]) -> inspect.Signature:
    assert task.func
    return job_signature(task.func, task.takes_context)


def _call_of(task: Task[..., Any]) -> str:
    """Parameters by name only: a default could be a secret."""
    parameters = _signature(task).parameters.values()
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    names = (stars.get(p.kind, "") + p.name + "=…" * (p.default is not p.empty) for p in parameters)  # type: ignore[call-overload]
    return f"{task.name}({', '.join(names)})"
