"""Jobs that wait for a person: what may have happened, the evidence, and the operator's answer."""

from dataclasses import dataclass

from django import forms
from django.http import HttpRequest, HttpResponse

from queueops.dashboard import jobs, timeline
from queueops.dashboard.access import action, actor, page
from queueops.dashboard.forms import MAX_ID, JSONField, Refusal, cleaned
from queueops.dashboard.rendering import Snapshot, render
from queueops.display import masking, rows, words
from queueops.exceptions import OwnerMayBeActive
from queueops.models import Event, Job, Step, context_key
from queueops.rules.states import Kind, Reason, State
from queueops.store import db, operate


@dataclass(frozen=True)
class Explanation:
    label: str
    text: str


EXPLANATIONS: dict[str, Explanation] = {
    Reason.UNCERTAIN: Explanation(
        "Uncertain",
        "A side effect may or may not have happened. Check the other system before you let it run again.",
    ),
    Reason.PERMANENT: Explanation(
        "Permanent error",
        "The handler raised PermanentError: trying again cannot help until something is changed.",
    ),
    Reason.BAD_RESULT: Explanation(
        "Bad result",
        "The work was done, but what it returned could not be stored. Running it again would do the work twice.",
    ),
    Reason.RESTORED: Explanation(
        "Restored",
        "It was unfinished in a backup that has been restored, and may have run after that backup was taken.",
    ),
}


@dataclass(frozen=True)
class Choice:
    value: str
    label: str
    effect: str


@dataclass(frozen=True)
class Case:
    """One quarantine, as its job's page presents it."""

    explanation: str
    step: Step | None  # the one that an answer is about
    steps_open: int
    arguments: str
    key: str  # context.key, which a handler hands to the other system
    owner: str  # how the worker that last ran it stands
    late: list[tuple[Event, str]]  # each with what it says
    choices: list[Choice]

    @property
    def needs_confirmation(self) -> bool:
        return bool(self.step and not self.step.finished_at and not self.step.owner_left)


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
    open_steps = dict(db.rows(Step).filter(job_id__in=ids, finished_at=None).values_list("job_id", "name"))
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
    unanswered = list(db.rows(Step).filter(job_id=job.id, result_json=None))
    still_open = [step for step in unanswered if not step.finished_at]
    step = next(iter(still_open or (unanswered if job.reason == Reason.BAD_RESULT else [])), None)
    events = db.rows(Event).filter(job_id=job.id)
    # Only the last attempt's: a report from an earlier quarantine says nothing about this one.
    token = step.token if step else events.filter(kind=Kind.CLAIMED).values_list("token", flat=True).last()
    payload = masking.load(job.payload)
    late = events.filter(kind=Kind.LATE_OUTCOME, token=token)[:10]
    return Case(
        _explain(job, step),
        step,
        len(still_open),
        rows.call(payload),
        context_key(job.key, job.nonce, job.id),
        _owner(job, step, snapshot),
        [(event, timeline.late_text(event, payload)) for event in late],
        _choices(job, step),
    )


def _explain(job: Job, step: Step | None) -> str:
    if step and step.finished_at:
        return f"Step “{step.name}” happened, but what it returned could not be stored. It will not run again."
    if step:
        restored = " The job then came back from a backup." * (job.reason == Reason.RESTORED)
        return (
            f"Step “{step.name}” started and was never recorded as finished, so it may or may not have happened."
            f"{restored} Check the system that the step talks to."
        )
    return EXPLANATIONS[job.reason].text


def _owner(job: Job, step: Step | None, snapshot: Snapshot) -> str:
    if step and (step.owner_left or step.finished_at):
        return "Its handler is known to have ended, so nothing more will happen by itself."
    worker = step.worker if step else job.worker
    for member in snapshot.fleet:
        if member.worker.id == worker:
            heartbeat = words.relative(member.worker.heartbeat_at, snapshot.now)
            return f"It is {member.status} (last heartbeat {heartbeat}); {member.finding.evidence}."
    return "It is no longer registered." if worker else ""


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
