"""Jobs that wait for a person: what may have happened, the evidence, and the operator's answer."""

from dataclasses import dataclass

from django import forms
from django.http import HttpRequest, HttpResponse

from queueops.dashboard import jobs
from queueops.dashboard.access import action, actor, page
from queueops.dashboard.forms import MAX_ID, JSONField, Refusal, cleaned
from queueops.dashboard.rendering import render
from queueops.display import failures, masking, payloads
from queueops.display.quarantine import EXPLANATIONS, explain, former_owner
from queueops.exceptions import OwnerMayBeActive
from queueops.models import Event, Job, Step, context_key
from queueops.queries import quarantine
from queueops.queries.quarantine import Evidence
from queueops.queries.snapshot import Snapshot
from queueops.rules.states import Reason, State
from queueops.store import operate


@dataclass(frozen=True)
class Choice:
    value: str
    label: str
    effect: str


@dataclass(frozen=True)
class Case:
    """One quarantine, as its job's page presents it."""

    explanation: str
    evidence: Evidence
    arguments: str
    key: str  # context.key, which a handler hands to the other system
    owner: str  # how the worker that last ran it stands
    late: list[tuple[Event, str]]  # each with what it says
    choices: list[Choice]


class Resolution(forms.Form):
    answer = forms.ChoiceField(
        choices=[(name, name) for name in ("happened", "not_happened", "requeue", "complete", "discard")]
    )
    note = forms.CharField(max_length=2000, error_messages={"required": "Say what you found out, for the record."})
    result = JSONField()
    step = forms.CharField(required=False, max_length=100, strip=False)
    force = forms.BooleanField(required=False)
    seen = forms.IntegerField(min_value=0, max_value=MAX_ID)


@page
def index(request: HttpRequest) -> HttpResponse:
    context = jobs.listing(request, state=State.QUARANTINED)
    ids = [row.job.id for row in context.get("rows", ())]
    open_steps = quarantine.open_steps(ids)
    context |= {
        "here": "quarantine",
        "explanations": EXPLANATIONS,
        "explanation": EXPLANATIONS.get(request.GET.get("reason", "")),
        "cases": [
            (row, EXPLANATIONS.get(row.job.reason), open_steps.get(row.job.id)) for row in context.get("rows", ())
        ],
        "bulk_actions": {"requeue": "Requeue", "complete": "Mark completed", "cancel": "Discard"},
    }
    return render(request, "quarantine.html", context)


def case_of(job: Job, snapshot: Snapshot) -> Case:
    evidence, payload = quarantine.evidence(job, snapshot), masking.load(job.payload)
    return Case(
        explanation=explain(job, evidence.step),
        evidence=evidence,
        arguments=payloads.as_call(payload),
        key=context_key(job.key, job.nonce, job.id),
        owner=former_owner(evidence, snapshot.now),
        late=[(event, failures.late_outcome(event, payload)) for event in evidence.late_outcomes],
        choices=_choices(job, evidence.step),
    )


def _choices(job: Job, step: Step | None) -> list[Choice]:
    complete = Choice("complete", "Mark completed", "The whole job is done. Nothing runs again.")
    discard = Choice("discard", "Discard", "The job is cancelled, and keeps its history. Nothing runs again.")
    if step and step.finished_at:
        return [Choice("happened", "Resume after the step", "With the result that you give."), complete, discard]
    if step:
        happened = Choice("happened", "It happened", f"The job resumes after “{step.name}”, without repeating it.")
        return [happened, Choice("not_happened", "It did not happen", f"“{step.name}” runs again."), complete, discard]
    again = "The job runs again from the start, skipping any finished steps."
    if job.reason == Reason.PERMANENT:
        return [Choice("requeue", "It is mended: requeue", again), complete, discard]
    if job.reason == Reason.BAD_RESULT:
        return [complete, Choice("requeue", "Do the work again", again), discard]
    happened = Choice("complete", "It happened: mark completed", complete.effect)
    return [happened, Choice("requeue", "It did not happen: requeue", again), discard]


@action
def resolve(request: HttpRequest, job_id: int) -> str:
    data = request.POST.copy()
    if data.get("answer") != "happened":
        data.pop("result", None)  # The field is hidden by now, so whatever was left in it is not meant.
    values = cleaned(Resolution(data))
    answer, signed = values["answer"], {"actor": actor(request), "note": values["note"], "seen": values["seen"]}
    if answer == "complete":
        operate.complete(job_id, **signed)
        return f"Marked job {job_id} completed."
    if answer == "discard":
        operate.cancel(job_id, **signed)
        return f"Discarded job {job_id}."
    happened = {"happened": True, "not_happened": False}.get(answer)
    try:
        job = operate.requeue(
            job_id,
            happened=happened,
            result=values["result"],
            step=values["step"] or None,
            force=values["force"],
            **signed,
        )
    except OwnerMayBeActive:
        raise Refusal(
            "The former owner may still be inside the step. Make sure it has stopped, then confirm."
        ) from None
    if job.state == State.QUARANTINED:
        return "Recorded. The job has another open step, and stays in quarantine until that is answered too."
    then = {True: " It resumes after the step.", False: " The step runs again.", None: ""}[happened]
    return f"Requeued job {job_id}.{then}"
