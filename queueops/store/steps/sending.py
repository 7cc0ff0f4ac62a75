"""Send a value to a job that receives it."""

import json
from collections.abc import Collection
from typing import Any

from queueops.conf import config
from queueops.exceptions import IdempotencyConflict, InvalidTransition
from queueops.fields import to_micros
from queueops.masking import mask_of
from queueops.models import Job, Step
from queueops.rules import options, workflows
from queueops.rules.arguments import payloads
from queueops.rules.secrets.masks import Mask
from queueops.rules.states import FINISHED, STOPPED, WAITING, Kind, State
from queueops.rules.text import NOTE_LIMIT, storable
from queueops.rules.workflows import StepKind
from queueops.store import audit, db
from queueops.store.jobs import promotion
from queueops.store.operator import orders
from queueops.store.records import JobRow, NewEvent
from queueops.store.steps import step_marks, step_rows
from queueops.store.steps.step_rows import StepRow
from queueops.store.vendors.base import Vendor


def send(job_id: int, name: str, value: Any, *, actor: str, note: str, secrets: Collection[str] = ()) -> Job:
    """Store a value for the job to receive. ``secrets`` are the sending job's secrets that occur in the value."""
    name = options.name("The name of the value", name, 100)
    text = payloads.encode_value(value)
    return _send(job_id, name, text, storable(actor, 255), storable(note, NOTE_LIMIT), secrets)


@db.write
def send_by_hand(tx: Vendor, job_id: int, name: str, value: Any, *, actor: str, note: str) -> Job:
    """Send a value and record that in the audit. The audit is never pruned, so a program's sends stay out of it."""
    job = send(job_id, name, value, actor=actor, note=note)
    audit.record(tx, actor, "send", f"{job.task}: {mask_of(job).text(name)}", mask_of(job).text(note), job.id)
    return job


def correctable(job_id: int, state: str, cause: str | None) -> list[Step]:
    """The values that a job has been sent, while it is stopped or retrying."""
    is_retrying = state in WAITING and bool(cause)
    if state not in STOPPED and not is_retrying:
        return []
    return list(db.rows(Step).filter(job_id=job_id, kind=StepKind.RECEIVE, result_json__isnull=False))


@db.write
def correct(
    tx: Vendor, job_id: int, name: str, value: Any, *, actor: str, note: str, sent_at: int | None = None
) -> Job:
    """Replace a value that the job has been sent.

    ``sent_at`` is when the value that a form showed was sent, in microseconds. A later value is not replaced.
    """
    text = payloads.encode_value(value)
    locked = orders.lock_one(tx, job_id)
    job = db.rows(Job).get(id=locked.id)
    shown = mask_of(job).text(name)
    step = next((step for step in correctable(job.id, job.state, job.cause) if step.name == name), None)
    if step is None:
        raise InvalidTransition(
            f"Job {job.id} is {job.state}, and has no value {shown!r} that can be corrected. "
            "That needs a job that has been sent it, and is dead, quarantined or retrying."
        )
    if sent_at is not None and step.finished_at and sent_at != to_micros(step.finished_at):
        raise InvalidTransition("The value was corrected since this form was shown. Look at it again first.")
    was_early = step.started_at == step.finished_at
    started_at = tx.now if was_early else step.started_at
    db.rows(Step).filter(id=step.id).update(result_json=text, finished_at=tx.now, started_at=started_at)
    _list_secrets(tx, job.id, name, text)
    job.refresh_from_db()
    note = mask_of(job).text(note)
    event = audit.event(tx, job.id, Kind.STEP_ANSWERED, actor, note, step=name, detail="its value was corrected")
    event.save(using=db.alias())
    audit.record(tx, actor, "correct_value", f"{job.task}: {shown}", note, job.id)
    return job


@db.write
def _send(tx: Vendor, job_id: int, name: str, text: str, actor: str, note: str, secrets: Collection[str]) -> Job:
    job = orders.lock_one(tx, job_id)
    # A locking read, because the caller's transaction may have a snapshot from before the job's lock.
    step = step_rows.named(tx, [(job.id, name)], tx.FOR_UPDATE).get((job.id, name))
    if step and step.kind == StepKind.RECEIVE and step.result_json is not None:
        if payloads.digest(step.result_json) != payloads.digest(text):
            raise IdempotencyConflict(f"Job {job.id} has already been sent another value for {_shown(job, name)!r}.")
        return db.rows(Job).get(id=job.id)
    _check_in_time(tx, job, name, step)
    if step:
        step_rows.update(tx, [step._replace(finished_at=tx.now, result_json=text)])
    else:
        sent_early = StepRow(
            id=0,
            job_id=job.id,
            name=name,
            token=0,
            worker="",
            started_at=tx.now,
            finished_at=tx.now,
            result_json=text,
            kind=StepKind.RECEIVE.value,
        )
        step_rows.add(tx, [sent_early])
    _list_secrets(tx, job.id, name, text, secrets)
    tx.add_events([NewEvent(job.id, tx.now, Kind.VALUE_SENT, actor=actor, step=name, note=note)])
    if job.state == State.SUSPENDED and job.awaits == name:
        promotion.resume(tx, [job])
    return db.rows(Job).get(id=job.id)


def _list_secrets(tx: Vendor, job_id: int, name: str, text: str, of_sender: Collection[str] = ()) -> None:
    """Add the secrets in a sent value to those of the job, so that they are masked in the sender's note too."""
    mask = Mask(words=config().mask).knowing(json.loads(text), name)
    secrets = mask.secrets.union(of_sender)
    if secrets:
        step_marks.list_secrets(tx, job_id, secrets)


def _check_in_time(tx: Vendor, job: JobRow, name: str, step: StepRow | None) -> None:
    """Raise unless the job can still receive a value under this name."""
    if step and step.kind != StepKind.RECEIVE:
        raise InvalidTransition(
            f"Step {_shown(job, name)!r} of job {job.id} is a call of {step.kind or 'once'}(), not of receive()."
        )
    if step and (step.finished_at or (step.until is not None and step.until <= tx.now)):
        raise InvalidTransition(f"The value is too late: job {job.id} has timed out waiting for {_shown(job, name)!r}.")
    if job.state in FINISHED:
        raise InvalidTransition(f"The value is too late: job {job.id} is {job.state}.")
    if not step and step_rows.count_limited(tx, [job.id])[job.id] >= workflows.MAX_STEPS:
        raise InvalidTransition(workflows.too_many_steps(job.id, _shown(job, name)))


def _shown(job: JobRow, name: str) -> str:
    return mask_of(db.rows(Job).get(id=job.id)).text(name)
