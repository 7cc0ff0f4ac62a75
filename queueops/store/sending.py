"""Send a value to a job that receives it."""

from typing import Any

from queueops.exceptions import IdempotencyConflict, InvalidTransition
from queueops.models import Job
from queueops.rules import options, payloads, workflows
from queueops.rules.states import FINISHED, Kind
from queueops.rules.text import NOTE_LIMIT, storable
from queueops.rules.workflows import StepKind
from queueops.store import audit, db, orders, step_rows, waiting, waits
from queueops.store.records import JobRow, NewEvent
from queueops.store.step_rows import StepRow
from queueops.store.vendors.base import Vendor


def send(job_id: int, name: str, value: Any = None, *, actor: str = "", note: str = "") -> Job:
    """Give the job the value that its ``context.receive(name)`` returns. It joins the caller's transaction.

    The value may come before the job asks for it. Sending the same value again changes nothing.
    """
    name, text = options.name("The name of the value", name, 100), payloads.encode_value(value)
    return _send(job_id, name, text, storable(actor, 255), storable(note, NOTE_LIMIT))


@db.write
def send_by_hand(tx: Vendor, job_id: int, name: str, value: Any, *, actor: str, note: str) -> Job:
    """An operator's send is also in the audit. That is never pruned, so a program's is not."""
    job = send(job_id, name, value, actor=actor, note=note)
    audit.record(tx, actor, "send", f"{job.task}: {name}", note, job.id)
    return job


@db.write
def _send(tx: Vendor, job_id: int, name: str, text: str, actor: str, note: str) -> Job:
    job = orders.lock_one(tx, job_id)
    # A locking read, because the caller's transaction may have a snapshot from before the job's lock.
    step = step_rows.named(tx, [(job.id, name)], tx.FOR_UPDATE).get((job.id, name))
    if step and step.kind == StepKind.RECEIVE and step.result_json is not None:
        if payloads.digest(step.result_json) != payloads.digest(text):
            raise IdempotencyConflict(f"Job {job.id} has already been sent another value for {name!r}.")
        return db.rows(Job).get(id=job.id)
    _check_in_time(tx, job, name, step)
    if step:
        step_rows.update(tx, [step._replace(finished_at=tx.now, result_json=text)])
    else:
        step_rows.add(tx, [StepRow(0, job.id, name, 0, "", tx.now, tx.now, text, kind=StepKind.RECEIVE.value)])
    tx.add_events([NewEvent(job.id, tx.now, Kind.VALUE_SENT, actor=actor, step=name, note=note)])
    if waits.is_suspended(job) and job.awaits == name:
        waiting.resume(tx, [job])
    return db.rows(Job).get(id=job.id)


def _check_in_time(tx: Vendor, job: JobRow, name: str, step: StepRow | None) -> None:
    if step and step.kind != StepKind.RECEIVE:
        raise InvalidTransition(
            f"Step {name!r} of job {job.id} is a call of {step.kind or 'once'}(), not of receive()."
        )
    if step and (step.finished_at or (step.until is not None and step.until <= tx.now)):
        raise InvalidTransition(f"The value is too late: job {job.id} has timed out waiting for {name!r}.")
    if job.state in FINISHED:
        raise InvalidTransition(f"The value is too late: job {job.id} is {job.state}.")
    if not step and step_rows.count_limited(tx, [job.id])[job.id] >= workflows.MAX_STEPS:
        raise InvalidTransition(workflows.too_many_steps(job.id, name))
