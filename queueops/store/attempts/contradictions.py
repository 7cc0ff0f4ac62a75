"""A late outcome that shows a person's answer to be wrong.

A job that waits or has stopped goes back to quarantine, with the answer undone. For one that runs or has finished it is
too late, so the contradiction goes in the audit, where it is a problem.
"""

from collections.abc import Sequence

from queueops.models import Audit, Event, Step
from queueops.rules.secrets.masks import load
from queueops.rules.states import STOPPED, WAITING, Kind, Reason, State
from queueops.store import audit, db, transitions
from queueops.store.attempts.late_outcomes import LateOutcome
from queueops.store.records import Change, JobRow, NewEvent
from queueops.store.vendors.base import Vendor

_ACTION = "answer_contradicted"
_CAN_BE_HELD = (*WAITING, *STOPPED)
_DONE_TWICE = "Work that a person said had not happened did happen, its worker reported, so it may be done twice."
_OTHER_RESULT = "A person gave a step another result than the one that its worker has since reported."
_SKIPPED = "A step that a person said had happened did not, its worker reported, so it may never be done."


def act_on(tx: Vendor, outcomes: Sequence[LateOutcome]) -> None:
    """Act on the late outcomes that contradict an answer. This transaction holds their jobs locked.

    Late outcomes are rare, so each job is read afresh and by itself.
    """
    for event, happened in outcomes:
        if happened is None:
            continue
        job = tx.lock_jobs([event.job_id], wait=False).get(event.job_id)
        if job is None:
            continue
        if event.step:
            _about_a_step(tx, job, event, happened)
        elif happened and job.on_crash == "quarantine":
            _about_the_job(tx, job, event)


def differs(answered: str | None, reported: str | None) -> bool:
    """Whether a person has given a step another result than its worker. To give none is no contradiction."""
    if answered in (None, "null") or not reported:
        return False
    return bool(load(answered or "") != load(reported))


def too_late(most: int, job_id: int | None = None) -> list[Audit]:
    """The audit's entries on contradictions that came too late to undo the answer, the newest first."""
    entries = db.rows(Audit).filter(action=_ACTION).order_by("-id")
    if job_id is not None:
        entries = entries.filter(job_id=job_id)
    return list(entries[:most])


def _about_a_step(tx: Vendor, job: JobRow, late: NewEvent, happened: bool) -> None:
    """The attempt never closed this step. So if it is closed or gone, a person has answered for it."""
    rows = db.rows(Step).filter(job_id=job.id, name=late.step)
    step = rows.first()
    said_not_done = step is None or step.token != late.token
    said_done = not said_not_done and (rows.exclude(finished_at=None).exists() or job.state == State.COMPLETED)
    if happened and said_done and step and differs(step.result_json, late.detail):
        audit.record(tx, late.actor, _ACTION, job.task, _OTHER_RESULT, job.id)
    is_contradicted = said_not_done if happened else said_done
    if not is_contradicted:
        return
    begun_again = step is not None and said_not_done  # by a later attempt
    if job.state not in _CAN_BE_HELD or begun_again:
        _put_on_record(tx, job, late, happened)
        return
    if step:
        rows.update(finished_at=None, result_json=None)
    else:
        starts = db.rows(Event).filter(job_id=job.id, token=late.token, kind=Kind.STEP_STARTED, step=late.step)
        token, began = starts.values_list("token", "at").latest("id")
        assert token is not None
        rows.create(job_id=job.id, name=late.step, token=token, worker=late.actor, started_at=began, owner_left=True)
    _quarantine_again(tx, job)


def _about_the_job(tx: Vendor, job: JobRow, late: NewEvent) -> None:
    events = db.rows(Event).filter(job_id=job.id)
    quarantine = events.filter(token=late.token, state=State.QUARANTINED).first()
    if quarantine is None:
        return
    since = set(events.filter(id__gt=quarantine.id).values_list("kind", flat=True))
    if Kind.CLAIMED in since:
        _put_on_record(tx, job, late, happened=True)
    elif job.state in WAITING and Kind.REQUEUED in since:
        _quarantine_again(tx, job)


def _quarantine_again(tx: Vendor, job: JobRow) -> None:
    values = {"state": State.QUARANTINED, "reason": Reason.UNCERTAIN, "changed_at": tx.now, "cause": None}
    note = "Its former worker has reported the opposite of the answer that was given. Answer again."
    event = NewEvent(job.id, tx.now, Kind.QUARANTINED, state=State.QUARANTINED, reason=Reason.UNCERTAIN, note=note)
    transitions.apply(tx, [Change(job, values, event)])


def _put_on_record(tx: Vendor, job: JobRow, late: NewEvent, happened: bool) -> None:
    audit.record(tx, late.actor, _ACTION, job.task, _DONE_TWICE if happened else _SKIPPED, job.id)
