"""One job: why it is where it is, all that happened to it, and what can be done about it."""

from datetime import datetime
from typing import Any

from django import forms
from django.http import Http404, HttpRequest, HttpResponse

from queueops.dashboard import batches, quarantine
from queueops.dashboard.job_page import iteration, timeline, waterfall
from queueops.dashboard.shell.access import action, actor, page
from queueops.dashboard.shell.advice import with_dashboard_advice
from queueops.dashboard.shell.forms import MAX_ID, Refusal, SeenForm, cleaned
from queueops.dashboard.shell.rendering import render, snapshot_of
from queueops.display import flow
from queueops.display.batches import also_changes, left_behind
from queueops.display.jobs import history
from queueops.display.jobs.shown import ShownJob
from queueops.display.jobs.why import requeue_is_futile, sentence, still_held
from queueops.models import Job
from queueops.queries.batches import workflows
from queueops.queries.batches.batch_summaries import Wait, wait_of
from queueops.queries.jobs import attempts, events, job_rows, leases, why
from queueops.queries.snapshot import Snapshot
from queueops.rules import mail
from queueops.rules.states import STOPPED, Reason, State
from queueops.rules.workflows import StepKind
from queueops.store import db
from queueops.store.operator import mends, one_job
from queueops.store.operator.orders import LEGAL_FROM, Action, and_others
from queueops.store.steps import sending, step_answers

EVENTS = 60
STEPS = 100
SHOWN = 20_000  # characters of a payload or result, unless the whole is asked for
_ENDING_A_WAIT: dict[str, str] = {StepKind.RECEIVE: "Timed out the wait for", StepKind.ITERATE: "Resumed"}


class Options(forms.Form):
    before = forms.IntegerField(required=False, min_value=1, max_value=MAX_ID)
    steps_before = forms.IntegerField(required=False, min_value=1, max_value=MAX_ID)
    whole = forms.BooleanField(required=False)


@page
def show(request: HttpRequest, job_id: int) -> HttpResponse:
    snapshot = snapshot_of(request)
    # This is read first, so that if the job changes in between, its forms are refused as stale.
    seen = one_job.version(min(job_id, MAX_ID))
    job = db.rows(Job).filter(id=job_id).first()
    if job is None:
        raise Http404(f"There is no job {job_id}. Completed and cancelled jobs are pruned after a while.")
    try:
        options, problem = cleaned(Options(request.GET)), None
    except Refusal as refusal:
        options, problem = dict.fromkeys(Options.base_fields), refusal
    shown, reasons = ShownJob(job), why.find(job, one_job.last_change(job.id), snapshot)
    context = {
        "here": {"dead": "dead", "quarantined": "quarantine", "running": "leases"}.get(job.state, "jobs"),
        "problem": problem,
        "job": shown,
        "seen": seen,
        "lease": leases.of([job], snapshot)[0] if job.state == State.RUNNING else None,
        "case": quarantine.case_of(job, seen, snapshot) if job.state == State.QUARANTINED else None,
        "texts": _texts(shown, whole=options["whole"]),
        "is_mail": job.task
        == mail.TASK,  # Its arguments are only a summary of the message, and no provider has its key.
        "is_mendable": mends.is_mendable(job.state, job.reason),
        "attempts_made": history.attempts_made(job, reasons.numbering.earlier),
        # While the job iterates, the card has the same numbers, and fresher.
        "progress": None if reasons.iteration and not reasons.iteration.step.finished_at else shown.progress,
        "iteration": reasons.iteration and iteration.card_of(reasons.iteration, shown),
        **_explanation(shown, reasons),
        **_relations(job, shown, reasons.wait),
        **_events(shown, reasons.numbering, options["before"]),
        **_steps(job, shown, snapshot.now, options["steps_before"]),
    }
    return render(request, "job.html", context)


def _texts(job: ShownJob, *, whole: bool) -> list[tuple[str, str, bool]]:
    """Each with its title, and whether it was cut short."""
    texts = {"Payload": job.payload, "Meta": job.meta(indent=2), "Result": job.result(indent=2)}
    return [
        (title, text, False) if whole else (title, text[:SHOWN], len(text) > SHOWN)
        for title, text in texts.items()
        if text
    ]


def _explanation(job: ShownJob, reasons: why.Why) -> dict[str, Any]:
    """Why the job is where it is, and what acting on it would mean for other jobs."""
    head_id = reasons.in_line.head.job.id if reasons.in_line else None
    has_own_error = job.reason not in (Reason.EXPIRED, Reason.BATCH_FAILED)
    return {
        "why": _around_link(sentence(reasons), head_id),
        "head_id": head_id,
        "error": job.text(job_rows.failure_note(reasons.job))[:500] if has_own_error else "",
        "left_behind": reasons.left_behind_by and left_behind(reasons.left_behind_by),
        "frees_others": flow.frees_others(reasons.behind),
        "requeue_is_futile": requeue_is_futile(reasons),
    }


def _events(job: ShownJob, numbering: attempts.Numbering, before: int | None) -> dict[str, Any]:
    """One page of the timeline, and the attempts on it."""
    page = events.read(job.id, EVENTS, before)
    entries = timeline.entries(page, numbering, job)
    return {
        "timeline": entries,
        "last_decision": timeline.last_decision(entries),
        "earlier": page.earlier,
        "paged": before,
        "attempts": timeline.attempt_cards(attempts.among(job.id, page.events), entries, numbering, job),
    }


def _steps(job: Job, shown: ShownJob, now: datetime, before: int | None) -> dict[str, Any]:
    """One page of the steps: a waterfall for a workflow, and a table for any other job."""
    found = workflows.steps_of(job.id, now, STEPS, before)
    is_only_an_iterate = len(found.steps) == 1 and found.steps[0].cursor_json and not (found.earlier or found.later)
    steps = [] if is_only_an_iterate else found.steps  # Its card says all that there is to say.
    is_workflow = bool(steps) and (job.awaits is not None or any(step.kind for step in steps))
    answered = step_answers.answered_by_hand(job.id) if steps and job.state in one_job.CORRECTABLE else []
    sent = sending.correctable(job.id, job.state, job.cause) if is_workflow else []
    return {
        "step_page": found,
        "waterfall": waterfall.of(shown, found, now) if is_workflow else None,
        "steps": list(map(shown.step, steps)),
        "answered": list(map(shown.step, answered)),
        "sent": list(map(shown.step, sent)),
    }


def _relations(job: Job, shown: ShownJob, wait: Wait | None) -> dict[str, Any]:
    """What it waits for, and what waits for it."""
    batch, parent = workflows.parent_of(job)
    return {
        "wait": shown.step(wait.step) if wait else None,
        "awaited": batches.card_of(wait.batch) if wait and wait.batch else None,
        "cancel_also": _also_changes(Action.CANCEL, job),
        "requeue_also": _also_changes(Action.REQUEUE, job),
        "member_of": batch,
        "parent": ShownJob(parent) if parent else None,
        "parent_step": ShownJob(parent).text(batch.step) if batch and parent else "",
    }


def _also_changes(action: Action, job: Job) -> str:
    if job.state not in LEGAL_FROM[action] or (job.batch_id is None and job.awaits is None):
        return ""
    return also_changes(action, workflows.relatives(action, [job.id]))


def _around_link(said: str, head_id: int | None) -> tuple[str, str, str]:
    """The sentence before, in and after the words that name the head of the job's line."""
    name = f"job {head_id}"
    return said.rpartition(name) if head_id and name in said else (said, "", "")


def _form_values(request: HttpRequest) -> dict[str, Any]:
    """The ``actor``, ``note`` and ``seen`` that the store's actions take."""
    return {"actor": actor(request), **cleaned(SeenForm(request.POST))}


@action
def requeue(request: HttpRequest, job_id: int) -> str:
    others = workflows.relatives(Action.REQUEUE, [min(job_id, MAX_ID)]).changed
    with with_dashboard_advice():
        job = one_job.requeue(job_id, despite_amends="despite_amends" in request.POST, **_form_values(request))
    return f"Requeued job {job.id}, {job.task}{and_others(Action.REQUEUE, others)}."


@action
def cancel(request: HttpRequest, job_id: int) -> str:
    had_stopped = db.rows(Job).filter(id=min(job_id, MAX_ID), state__in=STOPPED).exists()
    job, children = batches.cancel_with_children(job_id, **_form_values(request))
    if job.state == State.RUNNING:
        return f"Asked job {job.id} to stop{children}. It is cancelled once its handler has ended."
    if job.state == State.QUARANTINED:
        return (
            f"Job {job.id} has a step that may have happened, so it is quarantined until you have said whether it did."
        )
    return f"{'Discarded' if had_stopped else 'Cancelled'} job {job.id}, {job.task}{children}."


@action
def run_now(request: HttpRequest, job_id: int) -> str:
    before = db.rows(Job).filter(id=min(job_id, MAX_ID)).first()
    wait = wait_of(before, db.now()) if before else None
    job = one_job.run_now(job_id, **_form_values(request))
    held = still_held(why.find(job, one_job.last_change(job.id), Snapshot()))
    ended = ""
    if wait:
        what = _ENDING_A_WAIT.get(wait.step.kind or "", "Ended the sleep")
        ended = f"{what} “{ShownJob(job).step(wait.step)}”."
    return f"{ended} Job {job.id}, {job.task}, is due now. {held}".strip()
