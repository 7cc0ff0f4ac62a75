"""Send a suspended job the value that it waits for."""

from django import forms
from django.http import HttpRequest

from queueops.dashboard.access import action, actor
from queueops.dashboard.forms import MAX_ID, JSONField, NoteForm, Refusal, cleaned
from queueops.display import masking
from queueops.exceptions import IdempotencyConflict, InvalidJob, InvalidTransition
from queueops.models import Event, Step
from queueops.rules.states import Kind
from queueops.rules.workflows import StepKind
from queueops.store import db, sending


class Value(NoteForm):
    step = forms.IntegerField(min_value=1, max_value=MAX_ID)  # by its id, since its name may hold a secret
    value = JSONField()

    def clean_value(self) -> object:
        if not self.data.get("value", "").strip():
            raise forms.ValidationError('Enter it as JSON, such as {"by": "finance"}, true or null.')
        return self.cleaned_data["value"]


@action
def send(request: HttpRequest, job_id: int) -> str:
    values = cleaned(Value(request.POST))
    steps = db.rows(Step).select_related("job").filter(id=values["step"], kind=StepKind.RECEIVE)
    if not (step := steps.first()) or step.job_id != job_id:
        raise Refusal(f"Job {job_id} no longer waits for that value. Look at it again first.")
    mask = masking.mask_of(step.job)
    name = mask.text(step.name)
    if step.result_json is not None:
        sent = db.rows(Event).filter(job_id=job_id, kind=Kind.VALUE_SENT, step=step.name).last()
        by = f" by {sent.actor}" if sent and sent.actor else ""
        raise Refusal(f"A value for “{name}” has already been sent{by}, and stands.")
    try:
        job = sending.send_by_hand(job_id, step.name, values["value"], actor=actor(request), note=values["note"])
    except (IdempotencyConflict, InvalidJob, InvalidTransition) as refusal:
        raise Refusal(mask.text(str(refusal))) from None
    resumes = " It resumes when a worker is free." * (step.job.suspended and not job.suspended)
    return f"Sent “{name}” to job {job.id}, {job.task}.{resumes}"
