"""Pause and resume one job inside ``context.iterate``. Its handler sees a pause between two chunks, and suspends."""

from queueops.exceptions import InvalidTransition
from queueops.models import Event, Step
from queueops.rules.states import FINISHED, STOPPED, Kind, State
from queueops.rules.workflows import StepKind
from queueops.store import audit, db
from queueops.store.operator import orders
from queueops.store.operator.orders import Action, Order
from queueops.store.records import JobRow
from queueops.store.vendors.base import Vendor


@db.write
def pause(tx: Vendor, job_id: int, *, actor: str = "", note: str = "") -> bool:
    """Returns False if the job is paused already. The first pause then stays on record."""
    job = orders.lock_one(tx, job_id)
    if job.state in FINISHED + STOPPED:
        raise InvalidTransition(f"Job {job.id} is {job.state}, so there is nothing to pause.")
    step = db.rows(Step).filter(job_id=job.id, kind=StepKind.ITERATE).last()
    if step is None or step.finished_at:
        raise InvalidTransition(
            f"Job {job.id} is not inside context.iterate, which is the only place where one job can be paused. "
            "Pause its task or its queue instead."
        )
    if step.paused_at:
        return False
    _set(tx, job, step, Kind.PAUSE_REQUESTED, actor, note)
    audit.record(tx, actor, "pause", job.task, note, job.id)
    return True


@db.write
def resume(tx: Vendor, job_id: int, *, actor: str = "", note: str = "", seen: int | None = None) -> bool:
    """Returns whether the job was paused. ``seen`` is the id of the request that a form showed."""
    job = orders.lock_one(tx, job_id)
    step = db.rows(Step).filter(job_id=job.id, paused_at__isnull=False).first()
    if job.state in FINISHED or step is None:
        return False
    if seen is not None and db.rows(Event).filter(job_id=job.id, kind=Kind.PAUSE_REQUESTED, id__gt=seen).exists():
        raise InvalidTransition(f"Job {job.id} has been paused anew since this form was shown. Look at it again first.")
    if job.state == State.SUSPENDED and job.awaits == step.name:
        orders.apply(tx, [job], Order(Action.RUN_NOW, actor, note))
    else:  # The pause has not taken effect yet.
        _set(tx, job, step, Kind.RESUMED, actor, note)
    audit.record(tx, actor, "resume", job.task, note, job.id)
    return True


def _set(tx: Vendor, job: JobRow, step: Step, kind: Kind, actor: str, note: str) -> None:
    db.rows(Step).filter(id=step.pk).update(paused_at=tx.now if kind is Kind.PAUSE_REQUESTED else None)
    audit.event(tx, job.id, kind, actor, note).save(using=db.alias())
