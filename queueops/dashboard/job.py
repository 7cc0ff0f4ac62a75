"""One job: why it is where it is, all that happened to it, and what can be done about it."""

from typing import Any

from django import forms
from django.http import Http404, HttpRequest, HttpResponse

from queueops.dashboard import quarantine, timeline
from queueops.dashboard.access import action, actor, page
from queueops.dashboard.forms import MAX_ID, Refusal, SeenForm, cleaned
from queueops.dashboard.rendering import render, snapshot_of
from queueops.display import history, masking, payloads
from queueops.display.why import sentence
from queueops.models import Event, Job, Step
from queueops.queries import attempts, jobs, leases, why
from queueops.rules.masks import Mask
from queueops.rules.states import STOPPED, State
from queueops.rules.text import storable
from queueops.store import db, late_outcomes, operate, step_answers

EVENTS = 60
STEPS = 100
SHOWN = 20_000  # characters of a payload or result, unless the whole is asked for


class Options(forms.Form):
    before = forms.IntegerField(required=False, min_value=1, max_value=MAX_ID)
    whole = forms.BooleanField(required=False)


@page
def show(request: HttpRequest, job_id: int) -> HttpResponse:
    snapshot = snapshot_of(request)
    # Read before the job: if it changes in between, the forms are refused rather than aimed at what was not shown.
    seen = operate.last_change(min(job_id, MAX_ID))
    job = db.rows(Job).filter(id=job_id).first()
    if job is None:
        raise Http404(f"There is no job {job_id}. Completed and cancelled jobs are pruned after a while.")
    try:
        options, problem = cleaned(Options(request.GET)), None
    except Refusal as refusal:
        options, problem = {"before": None, "whole": False}, refusal

    latest = db.rows(Event).filter(job_id=job_id).order_by("-id")
    events = list((latest.filter(id__lt=options["before"]) if options["before"] else latest)[: EVENTS + 1])
    mask = masking.mask_of(job)
    shown = events[:EVENTS][::-1]
    reasons = why.find(job, seen, snapshot)
    numbering = reasons.numbering
    entries = timeline.entries(shown, numbering, mask)
    lease = leases.of([job], snapshot)[0] if job.state == State.RUNNING else None
    steps = list(db.rows(Step).filter(job_id=job_id).order_by("-id")[:STEPS])[::-1]
    answered = step_answers.answered_by_hand(job.id) if steps and job.state in operate.CORRECTABLE else []
    texts = {
        "Payload": payloads.as_json(mask),
        "Meta": payloads.meta_as_json(mask),
        "Result": masking.result(job, mask, indent=2),
    }
    context = {
        "here": {"dead": "dead", "quarantined": "quarantine", "running": "leases"}.get(job.state, "jobs"),
        "problem": problem,
        "job": job,
        "seen": seen,
        "why": mask.text(sentence(reasons)),
        "attempts_made": history.attempts_made(job, numbering.earlier),
        "key": mask.text(job.key or ""),
        "limit_key": mask.text(job.limit_key or ""),
        "progress": masking.progress(job, mask),
        "error": mask.text(jobs.failure_note(job))[:500],
        "lease": lease,
        "case": quarantine.case_of(job, mask, seen, snapshot) if job.state == State.QUARANTINED else None,
        "timeline": entries,
        "last_decision": timeline.last_decision(entries),
        "answered": [_correctable(step, mask) for step in answered],
        "earlier": events[EVENTS - 1].id if len(events) > EVENTS else None,
        "paged": options["before"],
        "attempts": [timeline.attempt_card(attempt, numbering, mask) for attempt in attempts.among(job_id, shown)],
        "steps": [
            (step, mask.text(step.name), history.step_state(step, job), _step_result(step, mask)) for step in steps
        ],
        "texts": [
            (title, text, False) if options["whole"] else (title, text[:SHOWN], len(text) > SHOWN)
            for title, text in texts.items()
            if text
        ],
    }
    return render(request, "job.html", context)


def _correctable(step: Step, mask: Mask) -> dict[str, Any]:
    report = late_outcomes.of_step(step)
    return {
        "step": step,
        "name": mask.text(step.name),
        "reference": step_answers.reference(step, mask),
        "reported": bool(report and report.happened),
        "reported_result": storable(masking.detail(late_outcomes.result_of(report) or "", mask), 200),
    }


def _step_result(step: Step, mask: Mask) -> str:
    return storable(masking.detail(step.result_json or "", mask), 300)


def _signed(request: HttpRequest) -> dict[str, Any]:
    return {"actor": actor(request), **cleaned(SeenForm(request.POST))}


@action
def requeue(request: HttpRequest, job_id: int) -> str:
    job = operate.requeue(job_id, **_signed(request))
    return f"Requeued job {job.id}, {job.task}."


@action
def cancel(request: HttpRequest, job_id: int) -> str:
    had_stopped = db.rows(Job).filter(id=min(job_id, MAX_ID), state__in=STOPPED).exists()
    job = operate.cancel(job_id, **_signed(request))
    if job.state == State.RUNNING:
        return f"Asked job {job.id} to stop. It is cancelled once its handler has ended."
    return f"{'Discarded' if had_stopped else 'Cancelled'} job {job.id}, {job.task}."


@action
def run_now(request: HttpRequest, job_id: int) -> str:
    job = operate.run_now(job_id, **_signed(request))
    return f"Job {job.id}, {job.task}, is due now."
