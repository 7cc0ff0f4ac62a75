"""What each action of an operator changes in a job, whether it is for one job, many, or a batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any, NamedTuple

from queueops.exceptions import InvalidTransition
from queueops.fields import SECOND
from queueops.rules.states import STOPPED, WAITING, Kind, Reason, State
from queueops.rules.text import NOTE_LIMIT, storable
from queueops.rules.workflows import THEN, StepKind
from queueops.store import audit, transitions
from queueops.store.attempts import late_outcomes
from queueops.store.batches import families
from queueops.store.batches.families import Count
from queueops.store.flow import gates
from queueops.store.records import Change, JobRow, NewEvent
from queueops.store.steps import step_rows, waits
from queueops.store.vendors.base import Vendor


class Action(StrEnum):
    REQUEUE = auto()
    CANCEL = auto()
    COMPLETE = auto()
    RUN_NOW = auto()


DISCARD = "discard"  # what a cancel is called when its job is dead or quarantined

LEGAL_FROM: dict[Action, tuple[State, ...]] = {
    Action.REQUEUE: STOPPED,
    Action.CANCEL: (*WAITING, State.RUNNING, *STOPPED),
    Action.COMPLETE: (State.QUARANTINED,),
    Action.RUN_NOW: (State.SCHEDULED, State.SUSPENDED),
}


@dataclass(frozen=True)
class Order:
    action: Action
    actor: str
    note: str
    delay: Callable[[int], float] = lambda job_id: 0
    result_json: str | None = None
    audited: bool = True


class _Decision(NamedTuple):
    """What an order does to one job."""

    kind: Kind  # of the job's event
    values: dict[str, Any]  # by column


def lock(tx: Vendor, ids: Sequence[int]) -> dict[int, JobRow]:
    """Lock the jobs that exist. The ids are a caller's own: they may be digits from a URL, or too large for any job."""
    return tx.lock_jobs([job_id for job_id in map(as_id, ids) if 0 < job_id < 2**63], wait=True)


def as_id(given: Any) -> int:
    try:
        return int(given)
    except (TypeError, ValueError):
        raise InvalidTransition(f"Give a job's id, as in job.id, and not a {type(given).__name__}.") from None


def lock_one(tx: Vendor, job_id: int) -> JobRow:
    job = lock(tx, [job_id]).get(int(job_id))
    if job is None:
        raise InvalidTransition(f"Job {job_id} does not exist.")
    return job


def apply(tx: Vendor, jobs: Sequence[JobRow], order: Order) -> None:
    """Change locked jobs that qualify, with their events."""
    if not jobs:
        return
    actor = storable(order.actor, 255)
    note = storable(order.note, NOTE_LIMIT)
    decisions = _DECIDE[order.action](tx, jobs, order)
    changes = []
    for job, (kind, values) in zip(jobs, decisions, strict=True):
        reason = str(values["reason"]) if kind in (Kind.QUARANTINED, Kind.REQUEUED) else ""
        detail = DISCARD if _is_discard(order, [job]) else ""
        state = values.get("state", "")
        event = NewEvent(job.id, tx.now, kind, state=state, reason=reason, actor=actor, note=note, detail=detail)
        changes.append(Change(job, values, event))
    transitions.apply(tx, changes)
    # A job that is now scheduled needs this too: an idle worker sleeps until the earliest due time that it knows.
    tx.wake_workers()


def carry_out(tx: Vendor, jobs: Sequence[JobRow], order: Order) -> Count:
    """``apply`` for jobs that an operator has chosen, with a line of audit. Returns how many others change with them.

    A cancel reaches the children of workflows. A requeue brings back the jobs that are dead only of these.
    """
    others = Count()
    if order.action is Action.CANCEL and any(job.awaits is not None for job in jobs):
        others = families.cancelled_with([job.id for job in jobs])
    apply(tx, jobs, order)
    if order.action is Action.REQUEUE:
        note = f"The job whose failure it had died of was requeued. {order.note}".strip()
        others = Count(requeue_waiters(tx, families.no_longer_failed_by(jobs), order.actor, note))
    if jobs and order.audited:
        _audit(tx, jobs, order, others)
    return others


def requeue_waiters(tx: Vendor, job_ids: Sequence[int], actor: str, note: str) -> int:
    """Requeue these jobs, which are dead of a batch, and those that are dead only of them. Returns how many."""
    requeued = 0
    while job_ids:
        dead = [job for job in lock(tx, job_ids).values() if job.state == State.DEAD]
        apply(tx, dead, Order(Action.REQUEUE, actor, note))
        requeued += len(dead)
        # The requeue has locked their batches, so of two operators who each requeue a member, one sees both.
        job_ids = families.no_longer_failed_by(dead)
    return requeued


def _is_discard(order: Order, jobs: Sequence[JobRow]) -> bool:
    return order.action is Action.CANCEL and all(job.state in STOPPED for job in jobs)


def _audit(tx: Vendor, jobs: Sequence[JobRow], order: Order, others: Count) -> None:
    if len(jobs) == 1:
        target = jobs[0].task
        job_id = jobs[0].id
    else:
        numbers = ", ".join(f"#{job.id}" for job in jobs)
        target = f"{len(jobs)} jobs: {numbers}"
        job_id = None
    action = DISCARD if _is_discard(order, jobs) else order.action
    audit.record(tx, order.actor, action, target + and_others(order.action, others), order.note, job_id)


def and_others(action: str, others: Count) -> str:
    """The words for what ``carry_out`` returns, to follow those for the chosen jobs."""
    if not others:
        return ""
    if action == Action.CANCEL:
        return f", with {others.in_words('child job')}"
    return f", with {others.in_words('job')} that had died waiting"


def _cancel(tx: Vendor, jobs: Sequence[JobRow], order: Order) -> list[_Decision]:
    cleared = _cleared(tx)
    asked = {"cancel_requested": True}
    cancel = _Decision(Kind.CANCELLED, cleared | {"state": State.CANCELLED})
    # A discarded job keeps its cause.
    discard = _Decision(Kind.CANCELLED, {"changed_at": tx.now, "reason": "", "state": State.CANCELLED})
    ask_to_stop = _Decision(Kind.CANCEL_REQUESTED, asked)
    # As when a job is cancelled inside a step: a person must say whether the step happened.
    quarantine = _Decision(Kind.QUARANTINED, cleared | asked | {"state": State.QUARANTINED, "reason": Reason.UNCERTAIN})

    in_doubt = step_rows.awaiting_check(tx, jobs)
    decisions = []
    for job in jobs:
        if job.state == State.RUNNING:
            decisions.append(ask_to_stop)
        elif job.id in in_doubt:
            decisions.append(quarantine)
        elif job.state == State.DEAD:
            decisions.append(discard)
        else:
            decisions.append(cancel)
    return decisions


def _complete(tx: Vendor, jobs: Sequence[JobRow], order: Order) -> list[_Decision]:
    completed = _cleared(tx) | {"state": State.COMPLETED, "error": ""}
    reports = late_outcomes.of_last_attempts([job.id for job in jobs])
    decisions = []
    for job in jobs:
        result_json = order.result_json or late_outcomes.result_of(reports.get(job.id)) or "null"
        decisions.append(_Decision(Kind.COMPLETED, completed | {"result_json": result_json}))
    return decisions


def _run_now(tx: Vendor, jobs: Sequence[JobRow], order: Order) -> list[_Decision]:
    suspended = [job for job in jobs if job.state == State.SUSPENDED]
    paused = {step.job_id for step in waits.awaited(tx, suspended) if step.kind == StepKind.ITERATE}
    decisions = []
    for job, values in zip(jobs, _to_waiting(tx, jobs, order), strict=True):
        if job.state == State.SCHEDULED:
            values["run_after"] = min(job.run_after, values["run_after"])
        decisions.append(_Decision(Kind.RESUMED if job.id in paused else Kind.EXPEDITED, values))
    return decisions


def _requeue(tx: Vendor, jobs: Sequence[JobRow], order: Order) -> list[_Decision]:
    # `crashes` stays: a job that kept killing its process is still a suspect, and must not take neighbours with it.
    afresh = _cleared(tx) | {
        "attempts": 0,
        "cancel_requested": False,
        "owner_may_be_active": None,
        "error": "",
        "expires_at": None,
    }
    return [_Decision(Kind.REQUEUED, afresh | values) for values in _to_waiting(tx, jobs, order)]


_DECIDE = {Action.CANCEL: _cancel, Action.COMPLETE: _complete, Action.RUN_NOW: _run_now, Action.REQUEUE: _requeue}


def _cleared(tx: Vendor) -> dict[str, Any]:
    return {"changed_at": tx.now, "reason": "", "cause": None}


def _before_their_batch(tx: Vendor, jobs: Sequence[JobRow]) -> set[int]:
    """The ids of the ``then`` jobs whose batch has not let them go. Such a job has no code that would wait again."""
    return {step.job_id for step in waits.awaited(tx, [job for job in jobs if job.awaits == THEN])}


def _to_waiting(tx: Vendor, jobs: Sequence[JobRow], order: Order) -> list[dict[str, Any]]:
    """The column values that make each job ready or blocked, or else scheduled for its delay."""
    delays = {job.id: round(order.delay(job.id) * SECOND) for job in jobs}
    early = _before_their_batch(tx, jobs)
    due = [job for job in jobs if delays[job.id] <= 0 and job.id not in early]
    holds = {job.id: hold for job, hold in zip(due, gates.holds_for(tx, due), strict=True)}
    moves = []
    for job in jobs:
        if job.id in holds:
            values = gates.waiting(tx, job, holds[job.id])
        elif job.id in early:
            values = {"state": State.SUSPENDED, "changed_at": tx.now, "wakes_at": None}
        else:
            values = {"state": State.SCHEDULED, "changed_at": tx.now}
        moves.append(values | {"run_after": tx.now + delays[job.id]})
    return moves
