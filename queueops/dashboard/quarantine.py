"""Jobs that wait for a person: what may have happened, the evidence, and the operator's answer."""

from dataclasses import dataclass
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse

from queueops.dashboard import batches, jobs
from queueops.dashboard.shell.access import action, actor, page
from queueops.dashboard.shell.advice import with_dashboard_advice
from queueops.dashboard.shell.forms import MAX_ID, JSONField, cleaned
from queueops.dashboard.shell.rendering import render
from queueops.display import flow
from queueops.display.batches import also_changes
from queueops.display.jobs import failures
from queueops.display.jobs.quarantine import EXPLANATIONS, doubt_in_brief, explain, former_owner, pending_cancel
from queueops.display.jobs.shown import ShownEvent, ShownJob, ShownStep
from queueops.models import Job
from queueops.queries.batches import workflows
from queueops.queries.flow import lines
from queueops.queries.jobs import quarantine
from queueops.queries.jobs.quarantine import Evidence
from queueops.queries.snapshot import Snapshot
from queueops.rules.foreign import followers_of
from queueops.rules.states import Reason, State
from queueops.rules.text import NOTE_LIMIT
from queueops.store.operator import one_job, safeguards
from queueops.store.operator.orders import Action


@dataclass(frozen=True)
class Choice:
    value: str
    label: str
    effect: str


@dataclass(frozen=True)
class Case:
    """One quarantine, as its job's page presents it."""

    id: str  # of this quarantine and step, among all that the job has had
    explanation: str
    step: ShownStep | None
    evidence: Evidence
    owner: str  # how the worker that last ran it stands
    late: list[tuple[ShownEvent, str]]  # each with what it says
    reported_result: str
    undone: bool  # some open step did not happen, its worker says
    cancel: str
    check: str  # what the step's check said
    choices: list[Choice]


class Correction(forms.Form):
    answer = forms.ChoiceField(choices=[(name, name) for name in ("happened", "not_happened")])
    note = forms.CharField(
        max_length=NOTE_LIMIT, error_messages={"required": "Say what you found out, for the record."}
    )
    result = JSONField()
    step = forms.CharField(required=False, max_length=100, strip=False)
    force = forms.BooleanField(required=False)
    despite_report = forms.BooleanField(required=False)
    seen = forms.IntegerField(required=False, min_value=0, max_value=MAX_ID)


class Resolution(Correction):
    answer = forms.ChoiceField(
        choices=[(name, name) for name in ("happened", "not_happened", "requeue", "complete", "discard")]
    )
    despite_undone = forms.BooleanField(required=False)
    despite_cancel = forms.BooleanField(required=False)
    despite_amends = forms.BooleanField(required=False)
    seen = forms.IntegerField(min_value=0, max_value=MAX_ID)


@page
def index(request: HttpRequest) -> HttpResponse:
    context = jobs.listing(request, state=State.QUARANTINED)
    rows = context.get("rows", ())
    doubts = quarantine.doubts([row.job.id for row in rows])
    context |= {
        "here": "quarantine",
        "explanations": EXPLANATIONS,
        "explanation": EXPLANATIONS.get(request.GET.get("reason", "")),
        "cases": [
            (row, EXPLANATIONS.get(row.job.reason), doubt_in_brief(row.job, doubts.get(row.job.id))) for row in rows
        ],
        "bulk_actions": {"requeue": "Requeue", "complete": "Mark completed", "cancel": "Discard"},
    }
    return render(request, "quarantine.html", context)


def case_of(job: Job, seen: int, snapshot: Snapshot) -> Case:
    shown, evidence = ShownJob(job), quarantine.evidence(job, snapshot)
    step = shown.step(evidence.step) if evidence.step else None
    return Case(
        id=f"{seen}-{step.id if step else 0}",
        explanation=explain(job, evidence),
        step=step,
        evidence=evidence,
        owner=former_owner(evidence, snapshot.now),
        late=[(event, failures.late_outcome(event)) for event in map(shown.event, evidence.late_outcomes)],
        reported_result=shown.event(evidence.report).reported_result if evidence.report else "",
        undone=bool(safeguards.with_undone_step([job.id])),
        cancel=pending_cancel(shown, evidence),
        check=shown.event(evidence.check).note if evidence.check else "",
        choices=_choices(job, evidence, step.name if step else ""),
    )


def _choices(job: Job, evidence: Evidence, step_name: str) -> list[Choice]:
    step = evidence.step
    ended = f"Nothing runs again. {flow.frees_others(lines.behind(job))}".rstrip()
    complete = Choice("complete", "Mark completed", f"The whole job is done. {ended}")
    also = also_changes(Action.CANCEL, workflows.relatives(Action.CANCEL, [job.id]))
    discard = Choice("discard", "Discard", f"The job is cancelled, and keeps its history. {ended} {also}".rstrip())
    if followers := followers_of(job.on_end):
        goes_on = f"Then {followers} gets None as its result. For another, use `queueops complete --result`."
        complete = Choice("complete", "Mark completed", f"The job is done. {goes_on}")
        discard = Choice(
            "discard", "Discard", f"The job is cancelled, and keeps its history. Then {followers} never runs."
        )
    if step and step.finished_at:
        return [Choice("happened", "Resume after the step", "With the result that you give."), complete, discard]
    if step and evidence.cancel:
        then = "The answer goes on the record, and the job is cancelled."
        return [Choice("happened", "It happened", then), Choice("not_happened", "It did not happen", then), complete]
    if step and job.steps.filter(kind=None, finished_at=None).count() > 1:
        then = "The answer goes on the record. The job stays here until its other open steps are answered."
        answers = [Choice("happened", "It happened", then), Choice("not_happened", "It did not happen", then)]
        return [*answers, complete, discard]
    if step:
        happened = Choice("happened", "It happened", f"The handler starts again, and skips “{step_name}”.")
        return [happened, Choice("not_happened", "It did not happen", f"“{step_name}” runs again."), complete, discard]
    again = "The job runs again from the start, skipping any finished steps."
    if job.reason == Reason.PERMANENT:
        return [Choice("requeue", "It is mended: requeue", again), complete, discard]
    if job.reason == Reason.BAD_RESULT:
        return [complete, Choice("requeue", "Do the work again", again), discard]
    happened = Choice("complete", "It happened: mark completed", complete.effect)
    return [happened, Choice("requeue", "It did not happen: requeue", again), discard]


@action
def resolve(request: HttpRequest, job_id: int) -> str:
    values = _read(Resolution, request)
    answer, signed = values.pop("answer"), {"actor": actor(request), "note": values["note"], "seen": values["seen"]}
    despite_undone = values.pop("despite_undone")
    if answer == "complete":
        with with_dashboard_advice():
            one_job.complete(job_id, despite_report=despite_undone, **signed)
        return f"Marked job {job_id} completed."
    if answer == "discard":
        _, children = batches.cancel_with_children(job_id, **signed)
        return f"Discarded job {job_id}{children}."
    happened = {"happened": True, "not_happened": False}.get(answer)
    with with_dashboard_advice():
        job = one_job.requeue(job_id, happened=happened, **values | signed)
    if job.state == State.QUARANTINED:
        return "Recorded. The job has another open step, and stays in quarantine until that is answered too."
    if job.state == State.CANCELLED:
        return f"Recorded. Job {job_id} is cancelled, as was asked earlier."
    then = {True: " It resumes after the step.", False: " The step runs again.", None: ""}[happened]
    return f"Requeued job {job_id}.{then}"


@action
def correct(request: HttpRequest, job_id: int) -> str:
    values = _read(Correction, request)
    happened, answered_at = values.pop("answer") == "happened", values.pop("seen")
    with with_dashboard_advice():
        job = one_job.correct_step(job_id, actor=actor(request), happened=happened, answered_at=answered_at, **values)
    then = "gets the new result" if happened else "runs the step again"
    return f"Corrected. Job {job_id} is still {job.state}; its next attempt {then}."


def _read(form: type[Correction], request: HttpRequest) -> dict[str, Any]:
    data = request.POST.copy()
    if data.get("answer") != "happened":
        data.pop("result", None)  # The field is hidden by now, so whatever was left in it is not meant.
    values = cleaned(form(data))
    return values | {"step": values["step"] or None}
