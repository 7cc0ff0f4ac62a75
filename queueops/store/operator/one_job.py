"""What an operator can do to one job. The dashboard, the admin, the CLI and the Python API all come through here.

``seen`` is ``version(job)`` as a form showed it. With it, a decision cannot land on facts that its maker never saw.
"""

from typing import Any

from django.db.models import Q

from queueops.exceptions import InvalidTransition
from queueops.fields import to_micros
from queueops.models import Event, Job, Step
from queueops.rules.arguments import payloads
from queueops.rules.states import STOPPED, WAITING, Kind, State
from queueops.store import db
from queueops.store.operator import mends, orders, safeguards
from queueops.store.operator.mends import Mend
from queueops.store.operator.orders import LEGAL_FROM, Action, Order
from queueops.store.operator.safeguards import Confirmed
from queueops.store.records import JobRow
from queueops.store.steps import step_answers, waits
from queueops.store.steps.step_answers import Answer
from queueops.store.vendors.base import Vendor

CORRECTABLE = (*WAITING, *STOPPED)
STALES_FORMS = ~Q(state="") | Q(kind__in=[Kind.STEP_ANSWERED, Kind.CANCEL_REQUESTED])  # of events


def last_change(job_id: int) -> int:
    """The id of the event that put the job in its present state."""
    return db.rows(Event).filter(job_id=job_id).exclude(state="").values_list("id", flat=True).last() or 0


def version(job_id: int) -> int:
    """The id of the last event that makes older forms stale."""
    return db.rows(Event).filter(STALES_FORMS, job_id=job_id).values_list("id", flat=True).last() or 0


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
    despite_amends: bool = False,
    mend: Mend | None = None,
    seen: int | None = None,
) -> Job:
    """Let a dead or quarantined job start again. ``safeguards`` explains the confirmations.

    With several steps open, each needs a call that names it in ``step``; the last of them requeues the job.
    If the job was cancelled inside the step, that last answer cancels it instead.
    """
    full_note = mend.noting(note) if mend else note
    order = Order(Action.REQUEUE, actor, safeguards.noting_amends(full_note, despite_amends))
    confirmed = Confirmed(
        force=force, despite_report=despite_report, despite_cancel=despite_cancel, despite_amends=despite_amends
    )
    job = _lock_for(tx, order, job_id, seen)
    if mend:
        mends.check(job, mend)
    answer = Answer(actor=actor, note=note, happened=happened, result=result, step=step, confirmed=confirmed)
    left_open = step_answers.answer_step(tx, job, answer)
    if left_open is None:  # The answer was about no step.
        objection = safeguards.objections([job], confirmed).get(job.id)
        if objection:
            raise objection
    if job.cancel_requested and not despite_cancel:
        order = Order(Action.CANCEL, actor, f"The cancel that was asked for earlier stands. {note}".strip())
    elif not left_open:
        objection = safeguards.objections_from_above(tx, [job], confirmed).get(job.id)
        if objection:
            raise objection
    if mend:
        if left_open or order.action is Action.CANCEL:
            raise InvalidTransition(f"Job {job.id} would not run after this answer, so its arguments cannot change.")
        job = mends.apply(tx, job, mend)
    if not left_open:
        orders.carry_out(tx, [job], order)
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
    job = orders.lock(tx, [job_id]).get(int(job_id))
    if job is None:
        raise InvalidTransition(f"Job {job_id} does not exist.")
    if job.state not in CORRECTABLE:
        raise InvalidTransition(f"Job {job_id} is {job.state}; an answer is corrected between attempts.")
    answers = db.rows(Step).filter(job_id=job.id).values_list("finished_at", flat=True)
    if answered_at is not None and answered_at not in [to_micros(moment) for moment in answers if moment]:
        last = db.rows(Event).filter(job_id=job.id, kind=Kind.STEP_ANSWERED).last()
        by = f" by {last.actor}" if last and last.actor else ""
        raise InvalidTransition(f"The answer was changed{by} since this form was shown. Look at it again first.")
    confirmed = Confirmed(force=force, despite_report=despite_report)
    answer = Answer(actor=actor, note=note, happened=happened, result=result, step=step, confirmed=confirmed)
    step_answers.correct(tx, job, answer)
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
    """Mark a quarantined job as completed.

    Without a ``result``, the job gets the one that its worker reported too late, if there is one.
    """
    result_json = None if result is None else payloads.encode_result(result)
    order = Order(Action.COMPLETE, actor, note, result_json=result_json)
    job = _lock_for(tx, order, job_id, seen)
    safeguards.check_completion(job, Confirmed(despite_report=despite_report))
    orders.carry_out(tx, [job], order)
    return db.rows(Job).get(id=job_id)


@db.write
def cancel(tx: Vendor, job_id: int, *, actor: str = "", note: str = "", seen: int | None = None) -> Job:
    """Cancel a job. A running job is only asked to stop, and is still running when this returns."""
    order = Order(Action.CANCEL, actor, note)
    job = _lock_for(tx, order, job_id, seen)
    asked_already = job.state == State.RUNNING and job.cancel_requested
    if not asked_already:  # The first request to stop is the one on record.
        orders.carry_out(tx, [job], order)
    return db.rows(Job).get(id=job_id)


@db.write
def run_now(tx: Vendor, job_id: int, *, actor: str = "", note: str = "", seen: int | None = None) -> Job:
    """Make a scheduled or suspended job due now. This ends a ``suspend``, or times out a ``receive``."""
    order = Order(Action.RUN_NOW, actor, note)
    job = _lock_for(tx, order, job_id, seen)
    suspended = [job] if job.state == State.SUSPENDED else []
    for step in waits.awaited(tx, suspended):
        if step.batch_id:
            raise InvalidTransition(
                f"Job {job.id} waits for batch {step.batch_id}, and cannot run before that has ended."
            )
    orders.carry_out(tx, [job], order)
    return db.rows(Job).get(id=job_id)


def _lock_for(tx: Vendor, order: Order, job_id: int, seen: int | None) -> JobRow:
    """Lock the job. Raises if its state does not allow the order, or if the form that gave the order is stale."""
    job = orders.lock_one(tx, job_id)
    legal = LEGAL_FROM[order.action]
    if job.state not in legal:
        who = _who_acted(job_id, seen)
        if who:
            raise InvalidTransition(f"Job {job_id} is {job.state}.{who}")
        verb = order.action.replace("_", " ")
        raise InvalidTransition(f"Job {job_id} is {job.state}; {verb} needs a job that is {' or '.join(legal)}.")
    if seen is None:
        return job
    if job.state == State.RUNNING and job.cancel_requested:
        asker = db.rows(Event).filter(job_id=job.id, kind=Kind.CANCEL_REQUESTED).values_list("actor", flat=True).last()
        by = f" by {asker}" if asker else ""
        raise InvalidTransition(f"Job {job_id} has already been asked to stop{by}.")
    if _is_stale(job, order, seen):
        problem = f"Job {job_id} has changed since this form was shown. Look at it again first."
        raise InvalidTransition(problem + _who_acted(job_id, seen))
    return job


def _is_stale(job: JobRow, order: Order, seen: int) -> bool:
    """Whether the job has changed in a way that matters since a form showed it.

    A job that only goes on with its attempts changes all the time, and can still be cancelled or run now.
    """
    if seen == version(job.id):
        return False
    if job.state in STOPPED or (order.action is Action.RUN_NOW and job.state == State.SUSPENDED):
        return True
    events = db.rows(Event).filter(job_id=job.id)
    state_shown = events.filter(id__lte=seen).exclude(state="").values_list("state", flat=True).last()
    return state_shown in STOPPED or events.filter(id__gt=seen, kind=Kind.STEP_ANSWERED).exists()


def _who_acted(job_id: int, seen: int | None) -> str:
    """A sentence on the person who got there before a stale form, if there was one."""
    if seen is None:
        return ""
    by_people = db.rows(Event).filter(STALES_FORMS, job_id=job_id, id__gt=seen, token=None).exclude(actor="")
    first = by_people.exclude(state="").first() or by_people.first()
    if first is None:
        return ""
    if first.kind == Kind.STEP_ANSWERED:
        return f" Meanwhile {first.actor} answered about one of its steps."
    if first.kind == Kind.CANCEL_REQUESTED:
        return f" Meanwhile {first.actor} asked for it to be cancelled."
    return f" Meanwhile it was {first.kind} by {first.actor}."
