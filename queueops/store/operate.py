"""What an operator can do to jobs. The dashboard, the admin, the CLI and the Python API all come through here.

``seen`` is ``last_change(job)`` as a form showed it. With it, an answer to one quarantine cannot land on a later one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum, auto
from typing import Any

from django.db import DatabaseError

from queueops.exceptions import InvalidTransition
from queueops.fields import SECOND, to_micros
from queueops.models import Event, Job, Step
from queueops.models.schedules import NEVER
from queueops.rules import payloads
from queueops.rules.states import STOPPED, WAITING, Kind, Reason, State
from queueops.rules.text import NOTE_LIMIT, storable
from queueops.rules.workflows import THEN
from queueops.store import audit, db, gates, late_outcomes, safeguards, step_answers, step_rows, transitions, waits
from queueops.store.records import Change, JobRow, NewEvent
from queueops.store.safeguards import Confirmed
from queueops.store.step_answers import Answer
from queueops.store.vendors.base import Vendor

BULK_BATCH = 200
CHANGED_SINCE = "changed after it was counted"


class Action(StrEnum):
    REQUEUE = auto()
    CANCEL = auto()
    COMPLETE = auto()
    RUN_NOW = auto()


LEGAL_FROM: dict[Action, tuple[State, ...]] = {
    Action.REQUEUE: STOPPED,
    Action.CANCEL: (*WAITING, State.RUNNING, *STOPPED),
    Action.COMPLETE: (State.QUARANTINED,),
    Action.RUN_NOW: (State.SCHEDULED,),
}
CORRECTABLE = (*WAITING, *STOPPED)


@dataclass
class BulkResult:
    changed: list[int] = field(default_factory=list)
    skipped: dict[int, str] = field(default_factory=dict)  # why, in words that follow "job 7 ..."
    asked_to_stop: int = 0  # how many of those changed were running


@dataclass(frozen=True)
class _Order:
    action: Action
    actor: str
    note: str
    delay: Callable[[int], float] = lambda job_id: 0
    result_json: str | None = None
    audited: bool = True


def last_change(job_id: int) -> int:
    """The id of the event that put the job in its present state."""
    return db.rows(Event).filter(job_id=job_id).exclude(state="").values_list("id", flat=True).last() or 0


@db.write
def requeue(
    tx: Vendor,
    job_id: int,
    *,
    actor: str = "",
    note: str = "",
    happened: bool | None = None,
    result: Any = None,
    step: str | None = None,
    force: bool = False,
    despite_report: bool = False,
    despite_cancel: bool = False,
    seen: int | None = None,
) -> Job:
    """With several steps open, each needs a call that names it in ``step``; the last of them requeues the job.

    If the job was cancelled inside the step, that last answer cancels it instead. See ``safeguards`` for the rest.
    """
    order, confirmed = _Order(Action.REQUEUE, actor, note), Confirmed(force, despite_report, despite_cancel)
    job = _lock_for(tx, order, job_id, seen)
    left_open = step_answers.answer_step(tx, job, Answer(actor, note, happened, result, step, confirmed))
    if left_open is None and (objection := safeguards.objections([job], confirmed).get(job.id)):
        raise objection
    if job.cancel_requested and not despite_cancel:
        order = _Order(Action.CANCEL, actor, f"The cancel that was asked for while it ran stands. {note}".strip())
    if not left_open:
        _apply(tx, [job], order)
    return db.rows(Job).get(id=job_id)


@db.write
def correct_step(
    tx: Vendor,
    job_id: int,
    *,
    actor: str = "",
    note: str = "",
    happened: bool = True,
    result: Any = None,
    step: str | None = None,
    force: bool = False,
    despite_report: bool = False,
    answered_at: int | None = None,
) -> Job:
    """Change an earlier answer that a step happened. The job stays where it is; its next attempt sees the change.

    ``answered_at`` is when the answer that a form showed was given, in microseconds. A later one is not replaced.
    """
    job = _lock(tx, [job_id]).get(int(job_id))
    if job is None or job.state not in CORRECTABLE:
        found = f"is {job.state}; an answer is corrected between attempts" if job else "does not exist"
        raise InvalidTransition(f"Job {job_id} {found}.")
    answers = db.rows(Step).filter(job_id=job.id).values_list("finished_at", flat=True)
    if answered_at is not None and answered_at not in [to_micros(moment) for moment in answers if moment]:
        last = db.rows(Event).filter(job_id=job.id, kind=Kind.STEP_ANSWERED).last()
        by = f" by {last.actor}" if last and last.actor else ""
        raise InvalidTransition(f"The answer was changed{by} since this form was shown. Look at it again first.")
    step_answers.correct(tx, job, Answer(actor, note, happened, result, step, Confirmed(force, despite_report)))
    return db.rows(Job).get(id=job_id)


@db.write
def complete(
    tx: Vendor,
    job_id: int,
    *,
    actor: str = "",
    note: str = "",
    result: Any = None,
    despite_report: bool = False,
    seen: int | None = None,
) -> Job:
    """Without a ``result``, the job gets the one that its worker reported too late, if it did."""
    order = _Order(Action.COMPLETE, actor, note, result_json=None if result is None else payloads.encode_result(result))
    job = _lock_for(tx, order, job_id, seen)
    safeguards.check_completion(job, Confirmed(despite_report=despite_report))
    _apply(tx, [job], order)
    return db.rows(Job).get(id=job_id)


@db.write
def cancel(tx: Vendor, job_id: int, *, actor: str = "", note: str = "", seen: int | None = None) -> Job:
    """A running job is only asked to stop, and is still running when this returns."""
    order = _Order(Action.CANCEL, actor, note)
    job = _lock_for(tx, order, job_id, seen)
    if not (job.state == State.RUNNING and job.cancel_requested):  # The first request to stop is the one on record.
        _apply(tx, [job], order)
    return db.rows(Job).get(id=job_id)


@db.write
def run_now(tx: Vendor, job_id: int, *, actor: str = "", note: str = "", seen: int | None = None) -> Job:
    """For a suspended job, this ends a ``suspend`` or times out a ``receive``."""
    order = _Order(Action.RUN_NOW, actor, note)
    job = _lock_for(tx, order, job_id, seen)
    for step in waits.awaited(tx, [job] * waits.is_suspended(job)):
        if step.batch_id:
            raise InvalidTransition(
                f"Job {job.id} waits for batch {step.batch_id}, and cannot run before that has ended."
            )
    _apply(tx, [job], order)
    return db.rows(Job).get(id=job_id)


def apply_locked(tx: Vendor, jobs: Sequence[JobRow], action: Action, actor: str, note: str) -> None:
    """For locked jobs that the caller has found to qualify, as part of something that is in the audit already."""
    if jobs:
        _apply(tx, jobs, _Order(action, actor, note, audited=False))


def lock_one(tx: Vendor, job_id: int) -> JobRow:
    if job := _lock(tx, [job_id]).get(int(job_id)):
        return job
    raise InvalidTransition(f"Job {job_id} does not exist.")


def bulk(
    action: Action,
    ids: Sequence[int],
    *,
    actor: str,
    note: str = "",
    before: datetime | None = None,
    quarantined: bool = False,
    delay: Callable[[int], float] = lambda job_id: 0,
    audited: bool = True,
) -> BulkResult:
    """Act on many jobs in short transactions, skipping each that does not qualify.

    Jobs that changed at or after ``before`` are skipped, and so are quarantined ones unless ``quarantined`` is set.
    ``delay`` gives a job's delay in seconds, from its id. Running a job now never makes it later than it was.
    A caller that has put the whole action in the audit turns ``audited`` off.
    """
    order, total = _Order(Action(action), actor, note, delay, audited=audited), BulkResult()
    unique = list(dict.fromkeys(ids))
    batches = [unique[start : start + BULK_BATCH] for start in range(0, len(unique), BULK_BATCH)]
    while batches:
        batch = batches.pop(0)
        try:
            done = _bulk_batch(order, batch, before, quarantined)
        except DatabaseError as error:
            tx = db.vendor()
            if (
                tx.is_busy(error)
                or tx.is_deadlock(error)
                or tx.connection.needs_rollback
                or not tx.connection.is_usable()
            ):
                raise
            if len(batch) > 1:
                batches[:0] = [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
                continue
            done = BulkResult(skipped={batch[0]: f"was refused by the database ({error})"})
        total.changed += done.changed
        total.asked_to_stop += done.asked_to_stop
        total.skipped |= done.skipped
        if batches:
            db.breathe()
    return total


@db.write
def _bulk_batch(tx: Vendor, order: _Order, ids: list[int], before: datetime | None, quarantined: bool) -> BulkResult:
    result = BulkResult(skipped=dict.fromkeys(ids, "no longer exists"))
    jobs = _lock(tx, ids).values()
    with_open_step = {step.job_id for step in step_rows.left_open(tx, [job.id for job in jobs])}
    objections = safeguards.objections(list(jobs), Confirmed()) if order.action is Action.REQUEUE else {}
    undone = safeguards.with_undone_step(with_open_step) if order.action is Action.COMPLETE else ()
    for job in jobs:
        if job.state not in LEGAL_FROM[order.action]:
            result.skipped[job.id] = f"is {job.state}"
        elif waits.is_suspended(job):
            result.skipped[job.id] = "is suspended: act on its page"
        elif job.id in with_open_step and order.action is Action.REQUEUE:
            result.skipped[job.id] = "has an open step: say on its page whether it happened"
        elif job.state == State.QUARANTINED and not quarantined:
            result.skipped[job.id] = "is quarantined: resolve it on its page"
        elif (objection := objections.get(job.id)) and objection.code:
            result.skipped[job.id] = safeguards.SKIPPED[objection.code]
        elif job.id in undone:
            result.skipped[job.id] = safeguards.SKIPPED_AS_UNDONE
        elif before and job.changed_at >= to_micros(before):
            result.skipped[job.id] = CHANGED_SINCE
        elif order.action is Action.RUN_NOW and _would_postpone(tx, job, order.delay(job.id)):
            result.skipped[job.id] = "was due before its turn in the spread, and keeps its time"
        elif job.state == State.RUNNING and job.cancel_requested:
            result.skipped[job.id] = "has been asked to stop already"
        else:
            del result.skipped[job.id]
            result.changed.append(job.id)
            result.asked_to_stop += job.state == State.RUNNING
    if result.changed:
        _apply(tx, [job for job in jobs if job.id not in result.skipped], order)
    return result


def _would_postpone(tx: Vendor, job: JobRow, delay: float) -> bool:
    return delay > 0 and job.run_after <= tx.now + round(delay * SECOND)


def _lock(tx: Vendor, ids: Sequence[int]) -> dict[int, JobRow]:
    """The ids are a caller's own: they may be digits from a URL, or too large for any job."""
    return tx.lock_jobs([job_id for job_id in map(int, ids) if 0 < job_id < 2**63], wait=True)


def _lock_for(tx: Vendor, order: _Order, job_id: int, seen: int | None) -> JobRow:
    job = lock_one(tx, job_id)
    if job.state not in (legal := LEGAL_FROM[order.action]):
        verb = order.action.replace("_", " ")
        rule = f"; {verb} needs a job that is {' or '.join(legal)}."
        who = _who_acted(job_id, seen)
        raise InvalidTransition(f"Job {job_id} is {job.state}{f'.{who}' if who else rule}")
    if seen is not None and seen != last_change(job_id):
        was_stopped = db.rows(Event).filter(id=seen, state__in=STOPPED).exists()
        if was_stopped or job.state in STOPPED or (order.action is Action.RUN_NOW and waits.is_suspended(job)):
            problem = f"Job {job_id} has changed since this form was shown. Look at it again first."
            raise InvalidTransition(problem + _who_acted(job_id, seen))
    if seen is not None and job.state == State.RUNNING and job.cancel_requested:
        asker = db.rows(Event).filter(job_id=job.id, kind=Kind.CANCEL_REQUESTED).values_list("actor", flat=True).last()
        raise InvalidTransition(f"Job {job_id} has already been asked to stop{f' by {asker}' if asker else ''}.")
    return job


def _who_acted(job_id: int, seen: int | None) -> str:
    """A sentence on the person who got there before a stale form, if there was one."""
    by_people = db.rows(Event).filter(job_id=job_id, token=None).exclude(state="").exclude(actor="")
    first = None if seen is None else by_people.filter(id__gt=seen).first()
    return f" Meanwhile it was {first.kind} by {first.actor}." if first else ""


def _apply(tx: Vendor, jobs: Sequence[JobRow], order: _Order) -> None:
    """Change locked jobs that qualify, with their events and one line of audit."""
    actor, note = storable(order.actor, 255), storable(order.note, NOTE_LIMIT)
    changes = [
        Change(
            job, values, NewEvent(job.id, tx.now, kind, values.get("state", ""), _why(kind, values), actor, note=note)
        )
        for job, (kind, values) in zip(jobs, _decide(tx, jobs, order), strict=True)
    ]
    transitions.apply(tx, changes)
    if order.audited and len(jobs) == 1:
        audit.record(tx, order.actor, order.action, jobs[0].task, order.note, jobs[0].id)
    elif order.audited:
        target = f"{len(jobs)} jobs: {', '.join(f'#{job.id}' for job in jobs)}"
        audit.record(tx, order.actor, order.action, target, order.note)
    tx.wake_workers()  # also for a job that is now scheduled: an idle worker sleeps until the earliest that it knows


def _why(kind: Kind, values: dict[str, Any]) -> str:
    return str(values["reason"]) if kind in (Kind.QUARANTINED, Kind.REQUEUED) else ""


def _decide(tx: Vendor, jobs: Sequence[JobRow], order: _Order) -> list[tuple[Kind, dict[str, Any]]]:
    """The kind of event and the new column values, for each job."""
    cleared = {"changed_at": tx.now, "reason": "", "cause": None}
    if order.action is Action.CANCEL:
        cancel = Kind.CANCELLED, {**cleared, "state": State.CANCELLED}
        ask_to_stop = Kind.CANCEL_REQUESTED, {"cancel_requested": True}
        # As when it is cancelled inside a step: a person must say whether that happened.
        hold = Kind.QUARANTINED, cleared | ask_to_stop[1] | {"state": State.QUARANTINED, "reason": Reason.UNCERTAIN}
        in_doubt = step_rows.awaiting_check(tx, jobs)
        return [ask_to_stop if job.state == State.RUNNING else hold if job.id in in_doubt else cancel for job in jobs]
    if order.action is Action.COMPLETE:
        completed = {**cleared, "state": State.COMPLETED, "error": ""}
        reports = late_outcomes.of_last_attempts([job.id for job in jobs])
        results = (order.result_json or late_outcomes.result_of(reports.get(job.id)) or "null" for job in jobs)
        return [(Kind.COMPLETED, completed | {"result_json": result}) for result in results]

    delays = {job.id: round(order.delay(job.id) * SECOND) for job in jobs}
    # A `then` job has no code that would wait again, so it goes straight back to its batch.
    early = {step.job_id for step in waits.awaited(tx, [job for job in jobs if job.awaits == THEN])}
    due = [job for job in jobs if delays[job.id] <= 0 and job.id not in early]
    places = {job.id: gates.waiting(tx, job, hold) for job, hold in zip(due, gates.holds_for(tx, due), strict=True)}
    scheduled = {"state": State.SCHEDULED, "changed_at": tx.now}
    moves = [places.get(job.id, scheduled) | {"run_after": tx.now + delays[job.id]} for job in jobs]
    if order.action is Action.RUN_NOW:
        earliest = (min(job.run_after, values["run_after"]) for job, values in zip(jobs, moves, strict=True))
        return [(Kind.EXPEDITED, values | {"run_after": next(earliest)}) for values in moves]
    # A job that kept killing its process stays a suspect, so that a requeue does not take neighbours with it.
    afresh = {**cleared, "attempts": 0, "cancel_requested": False, "owner_may_be_active": None, "error": ""}
    afresh["expires_at"] = None
    suspended = {"reason": Reason.SUSPENDED, "run_after": NEVER}
    return [
        (Kind.REQUEUED, afresh | values | (suspended if job.id in early else {}))
        for job, values in zip(jobs, moves, strict=True)
    ]
