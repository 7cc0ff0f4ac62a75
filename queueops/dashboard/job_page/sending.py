"""Send a suspended job the value that it waits for, or correct one."""

from django import forms
from django.http import HttpRequest

from queueops.dashboard.shell.access import action, actor
from queueops.dashboard.shell.forms import MAX_ID, JSONField, NoteForm, Refusal, cleaned
from queueops.display.jobs.shown import ShownJob
from queueops.models import Event, Step
from queueops.rules.states import STOPPED, Kind
from queueops.rules.workflows import StepKind
from queueops.store import db
from queueops.store.steps import sending


class Value(NoteForm):
    step = forms.IntegerField(min_value=1, max_value=MAX_ID)  # by its id, since its name may hold a secret
    value = JSONField()

    def clean_value(self) -> object:
        if not self.data.get("value", "").strip():
            raise forms.ValidationError('Enter it as JSON, such as {"by": "finance"}, true or null.')
        return self.cleaned_data["value"]


class CorrectedValue(Value):
    seen = forms.IntegerField(min_value=0, max_value=MAX_ID)


@action
def send(request: HttpRequest, job_id: int) -> str:
    values = cleaned(Value(request.POST))
    step = _step(job_id, values["step"])
    name = ShownJob(step.job).step(step).name
    if step.result_json is not None:
        sent = db.rows(Event).filter(job_id=job_id, kind=Kind.VALUE_SENT, step=step.name).last()
        by = f" by {sent.actor}" if sent and sent.actor else ""
        raise Refusal(f"A value for “{name}” has already been sent{by}, and stands.")
    job = sending.send_by_hand(job_id, step.name, values["value"], actor=actor(request), note=values["note"])
    resumes = " It resumes when a worker is free." * (step.job.suspended and not job.suspended)
    return f"Sent “{name}” to job {job.id}, {job.task}.{resumes}"


@action
def correct(request: HttpRequest, job_id: int) -> str:
    values = cleaned(CorrectedValue(request.POST))
    step = _step(job_id, values["step"])
    signed = {"actor": actor(request), "note": values["note"], "sent_at": values["seen"]}
    job = sending.correct(job_id, step.name, values["value"], **signed)
    then = "Requeue it to go on" if job.state in STOPPED else "Its next attempt gets the new value"
    return f"Corrected “{ShownJob(job).step(step)}”. Job {job.id} is still {job.state}. {then}."


def _step(job_id: int, step_id: int) -> Step:
    step = db.rows(Step).select_related("job").filter(id=step_id, kind=StepKind.RECEIVE).first()
    if not step or step.job_id != job_id:
        raise Refusal(f"Job {job_id} no longer waits for that value. Look at it again first.")
    return step
