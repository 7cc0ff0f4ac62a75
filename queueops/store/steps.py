"""The marks of ``context.once``. Each call may be repeated after a commit whose answer was lost."""

from collections.abc import Callable, Sequence
from typing import Any

from queueops.models import Event, Job, Step
from queueops.rules.states import Kind
from queueops.store import db
from queueops.store.records import Claim, Permit, StepReply
from queueops.store.settle import LEASE_HOLDS, record
from queueops.store.vendors.base import Vendor


@db.write
def mark_all(tx: Vendor, marks: Sequence[tuple[Any, ...]]) -> list[StepReply]:
    """Each mark is a claim, then "start", "finish" or "undo", then the step's name and its result or error."""
    calls: dict[str, Callable[..., StepReply]] = {"start": _start, "finish": _finish, "undo": _undo}
    return [calls[what](tx, claim, *details) for claim, what, *details in marks]


def mark(claim: Claim, what: str, *details: Any) -> StepReply:
    return mark_all([(claim, what, *details)])[0]


def _start(tx: Vendor, claim: Claim, name: str) -> StepReply:
    cancel_requested = _hold(claim)
    if cancel_requested is None:
        return StepReply(Permit.LOST)
    if step := db.rows(Step).filter(job_id=claim.job_id, name=name).first():
        if step.finished_at:
            return StepReply(Permit.DONE_BEFORE, step.result_json)
        return StepReply(Permit.OK if step.token == claim.token else Permit.LOST)
    if cancel_requested:
        return StepReply(Permit.CANCELLED)
    db.rows(Step).create(job_id=claim.job_id, name=name, token=claim.token, worker=claim.worker, started_at=tx.now)
    record(tx, claim, Kind.STEP_STARTED, step=name)
    return StepReply(Permit.OK)


def _finish(tx: Vendor, claim: Claim, name: str, result: str | None) -> StepReply:
    """It happened. ``result`` is None when what the step returned cannot be stored."""
    if _hold(claim) is None:
        return _late(tx, claim, name, f"step {name!r} finished: it happened", result or "")
    step = db.rows(Step).filter(job_id=claim.job_id, name=name, token=claim.token, finished_at=None)
    if step.update(finished_at=tx.now, result_json=result):
        record(tx, claim, Kind.STEP_FINISHED, step=name)
    return StepReply(Permit.OK)


def _undo(tx: Vendor, claim: Claim, name: str, error: str) -> StepReply:
    """It did not happen: it raised one of its ``retry_on`` exceptions."""
    if _hold(claim) is None:
        return _late(tx, claim, name, f"step {name!r} did not happen: {error}", "")
    if db.rows(Step).filter(job_id=claim.job_id, name=name, token=claim.token, finished_at=None).delete()[0]:
        record(tx, claim, Kind.STEP_FAILED, step=name, note=error)
    return StepReply(Permit.OK)


def _hold(claim: Claim) -> bool | None:
    """Lock the job against recovery. Returns whether a cancel was requested, or None if the lease is lost."""
    job = db.rows(Job).filter(LEASE_HOLDS, id=claim.job_id, token=claim.token)
    return job.select_for_update().values_list("cancel_requested", flat=True).first()


def _late(tx: Vendor, claim: Claim, name: str, said: str, detail: str) -> StepReply:
    db.rows(Step).filter(job_id=claim.job_id, name=name, token=claim.token).update(owner_left=True)
    kinds = db.rows(Event).filter(job_id=claim.job_id, token=claim.token, step=name).values_list("kind", flat=True)
    if Kind.STEP_STARTED in kinds and not {Kind.LATE_OUTCOME, Kind.STEP_FINISHED, Kind.STEP_FAILED} & set(kinds):
        note = f"After its lease was lost, the worker reported that {said}"
        record(tx, claim, Kind.LATE_OUTCOME, step=name, note=note, detail=detail)
    return StepReply(Permit.LOST)
