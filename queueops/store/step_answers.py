"""An operator's answer to "did this step happen?"."""

from typing import Any

from queueops.exceptions import InvalidTransition, OwnerMayBeActive, TransitionCode
from queueops.models import Step
from queueops.rules import payloads
from queueops.rules.states import Kind
from queueops.store import audit, db
from queueops.store.records import JobRow
from queueops.store.vendors.base import Vendor


def answer_step(
    tx: Vendor, job: JobRow, actor: str, note: str, happened: bool | None, result: Any, name: str | None, force: bool
) -> bool:
    """The job is locked. Returns whether no step is left open."""
    if happened is not None and not isinstance(happened, bool):
        raise InvalidTransition(f"happened must be True or False, not {happened!r}.")
    if result is not None and not happened:
        raise InvalidTransition(
            "A result belongs to a step that happened.",
            "Pass happened=True with it.",
            code=TransitionCode.RESULT_WITHOUT_HAPPENED,
        )
    steps = list(db.rows(Step).filter(job_id=job.id, result_json=None))  # open, or finished with its result lost
    still_open = [step for step in steps if not step.finished_at]
    if not still_open and not happened:
        return True
    if happened is None:
        raise InvalidTransition(
            f"Job {job.id} has the open step {still_open[0].name!r}, which may or may not have happened.",
            "Find out, then requeue with happened=True or happened=False.",
            code=TransitionCode.STEP_UNANSWERED,
        )
    meant = [step for step in still_open or steps if name in (None, step.name)]
    if len(meant) > 1:
        names = ", ".join(repr(step.name) for step in meant)
        raise InvalidTransition(
            f"Job {job.id} has several open steps ({names}).",
            "Answer each, naming it with step=.",
            code=TransitionCode.SEVERAL_OPEN_STEPS,
        )
    if not meant:
        raise InvalidTransition(
            f"Job {job.id} has no open step{f' named {name!r}' if name else ''}.",
            "If its work is done, complete it; to run it again, requeue it without happened.",
            code=TransitionCode.NO_OPEN_STEP,
        )
    (step,) = meant
    row = db.rows(Step).filter(id=step.id)
    if happened:
        row.update(finished_at=tx.now, result_json=payloads.encode_result(result))
    elif step.owner_left or force:
        row.delete()
    else:
        raise OwnerMayBeActive(
            f"Worker {step.worker} lost job {job.id} but is not known to have stopped, so it may still be inside "
            f"step {step.name!r}.",
            "Make sure that it has stopped, then confirm (force=True).",
            code=TransitionCode.OWNER_MAY_BE_ACTIVE,
        )
    said = "it happened" if happened else "it did not happen"
    audit.event(tx, job.id, Kind.STEP_ANSWERED, actor, note, step=step.name, detail=said).save(using=db.alias())
    audit.record(tx, actor, "answer_step", f"{job.task}, step {step.name!r}: {said}", note, job.id)
    return len(still_open) <= 1
