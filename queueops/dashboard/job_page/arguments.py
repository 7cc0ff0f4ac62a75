"""A form with a job's arguments, to mend them and requeue the job, or to enqueue a copy."""

from collections.abc import Callable
from typing import Any

from django import forms
from django.http import Http404, HttpRequest, HttpResponse
from django.utils.crypto import salted_hmac

from queueops import mending
from queueops.dashboard import enqueue
from queueops.dashboard.shell import notices, rendering, submissions
from queueops.dashboard.shell.access import actor, guarded
from queueops.dashboard.shell.advice import with_dashboard_advice
from queueops.dashboard.shell.forms import MAX_ID, JSONField, Refusal, SeenForm, default_locale
from queueops.dashboard.shell.notices import Answer
from queueops.display.batches import also_changes, left_behind
from queueops.display.jobs.payloads import readable
from queueops.display.jobs.shown import ShownJob
from queueops.display.permissions import ENQUEUE, OPERATE, VIEW, has_permission
from queueops.exceptions import InvalidJob, InvalidTransition
from queueops.models import Job, Step
from queueops.queries.batches import workflows
from queueops.queries.jobs import why
from queueops.rules.secrets.masks import MASKED
from queueops.store import db
from queueops.store.operator import mends, one_job
from queueops.store.operator.orders import Action, and_others

_MOST_ROWS = 16


class ArgumentsForm(SeenForm):
    args = JSONField(
        label="Positional arguments",
        help_text="A JSON list.",
        widget=forms.Textarea({"class": "mono", "spellcheck": "false"}),
    )
    kwargs = JSONField(
        label="Keyword arguments",
        help_text=f"A JSON object. In both, a value that holds {MASKED} keeps its secret if you leave it as it is.",
        widget=forms.Textarea({"class": "mono", "spellcheck": "false"}),
    )
    shown = forms.CharField(required=False, widget=forms.HiddenInput)  # what `_digest` gave
    despite_amends = forms.BooleanField(required=False)

    def arguments(self, job: Job) -> tuple[mending.Args, mending.Kwargs]:
        """A field that was emptied stands for no arguments."""
        args, kwargs = self.cleaned_data["args"], self.cleaned_data["kwargs"]
        return mending.with_secrets_restored(job, [] if args is None else args, {} if kwargs is None else kwargs)


@guarded(ENQUEUE, "GET", "HEAD", "POST")
def mend(request: HttpRequest, job_id: int) -> HttpResponse:
    if not has_permission(request, OPERATE):
        return rendering.problem(request, 403, "Not allowed", f"This needs the permission {OPERATE}.")
    return _page(request, job_id, "job/mend.html", _requeue, _about_mending)


@guarded(ENQUEUE, "GET", "HEAD", "POST")
def copy(request: HttpRequest, job_id: int) -> HttpResponse:
    if not has_permission(request, VIEW):
        return rendering.problem(request, 403, "Not allowed", f"This needs the permission {VIEW}.")
    return _page(request, job_id, "job/copy.html", _enqueue_copy, lambda request, job: {})


def _page(
    request: HttpRequest,
    job_id: int,
    template: str,
    act: Callable[[HttpRequest, Job, ArgumentsForm], Answer],
    about: Callable[[HttpRequest, Job], dict[str, Any]],
) -> HttpResponse:
    # This is read first, so that if the job changes in between, the form is refused as stale.
    seen = one_job.version(min(job_id, MAX_ID))
    job = db.rows(Job).filter(id=job_id).first()
    if job is None:
        raise Http404(f"There is no job {job_id}. Completed and cancelled jobs are pruned after a while.")
    shown = ShownJob(job)
    args, kwargs = shown.call or ([], {})
    initial = {"args": readable(args, indent=2), "kwargs": readable(kwargs, indent=2), "seen": seen}
    initial["shown"] = _digest(job)
    form = ArgumentsForm(request.POST if request.method == "POST" else None, initial=initial)
    for name in ("args", "kwargs"):
        form.fields[name].widget.attrs["rows"] = min(str(initial[name]).count("\n") + 2, _MOST_ROWS)
    if form.is_valid():
        try:
            return notices.redirect(request, act(request, job, form), request.path)
        except (InvalidJob, InvalidTransition, Refusal) as refusal:
            form.add_error(None, str(refusal))
    context = {"here": "jobs", "job": shown, "form": form, "obstacle": mending.obstacle(job), **about(request, job)}
    return rendering.render(request, template, context)


def _digest(job: Job) -> str:
    """Of its arguments. It is keyed, so that no secret can be guessed from it."""
    return salted_hmac("queueops.arguments", job.payload, algorithm="sha256").hexdigest()


def _about_mending(request: HttpRequest, job: Job) -> dict[str, Any]:
    reasons = why.find(job, one_job.last_change(job.id), rendering.snapshot_of(request))
    return {
        "is_mendable": mends.is_mendable(job.state, job.reason),
        "finished_steps": db.rows(Step).filter(job_id=job.id, finished_at__isnull=False).count(),
        "items_done": reasons.iteration.cursor.done if reasons.iteration else 0,
        "left_behind": reasons.left_behind_by and left_behind(reasons.left_behind_by),
        "requeue_also": also_changes(Action.REQUEUE, workflows.relatives(Action.REQUEUE, [job.id])),
    }


def _requeue(request: HttpRequest, job: Job, form: ArgumentsForm) -> Answer:
    with default_locale():
        wanted = mending.mend_of(job, *form.arguments(job))
    given = {name: form.cleaned_data[name] for name in ("note", "seen", "despite_amends")}

    def act() -> Answer:
        others = workflows.relatives(Action.REQUEUE, [job.id]).changed
        with with_dashboard_advice():
            one_job.requeue(job.id, actor=actor(request), mend=wanted, **given)
        said = f"Requeued job {job.id}, {job.task}{and_others(Action.REQUEUE, others)}."
        changes = wanted.changes or "Its arguments are as they were."
        return Answer(f"{said} {changes}", "good", rendering.url(request, "job", job.id))

    return submissions.once(request, act)


def _enqueue_copy(request: HttpRequest, job: Job, form: ArgumentsForm) -> Answer:
    # Otherwise a new secret would go out with the old arguments.
    if form.cleaned_data["shown"] not in ("", _digest(job)):
        raise Refusal(f"The arguments of job {job.id} have changed since this form was shown. Open it anew.")
    with default_locale():
        wanted = mending.copy_of(job, *form.arguments(job))
    return enqueue.enqueue_once(request, wanted, f"A copy of job {job.id}. {form.cleaned_data['note']}".strip())
