"""The steps in which jobs wait, and what becomes of them when their jobs change.

A wait begins and ends only under the lock of its job. So a wake-up cannot be missed, and a value and a timeout cannot
both win.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from queueops.models import Batch, Member, Step
from queueops.models.timers import TimerKind
from queueops.rules.states import Kind, State
from queueops.rules.text import NOTE_LIMIT, storable
from queueops.rules.workflows import BatchAction, Failure, StepKind
from queueops.store import db, timers
from queueops.store.batches import families, members
from queueops.store.records import Change, JobRow, NewEvent
from queueops.store.steps import step_rows
from queueops.store.steps.step_rows import StepRow
from queueops.store.vendors.base import Vendor


class WaitEnd(NamedTuple):
    step: StepRow
    note: str
    raises: bool = False
    result_json: str | None = None

    def finished(self, now: int) -> StepRow:
        failure = Failure.RAISED.value if self.raises else None
        return self.step._replace(finished_at=now, result_json=self.result_json, failure=failure)

    def event(self, now: int) -> NewEvent:
        detail = "failed" if self.raises else ""
        return NewEvent(self.step.job_id, now, Kind.WAIT_ENDED, step=self.step.name, note=self.note, detail=detail)


def awaited(tx: Vendor, jobs: Sequence[JobRow]) -> list[StepRow]:
    """The waits of these jobs that are not over."""
    named = step_rows.named(tx, [(job.id, job.awaits) for job in jobs if job.awaits is not None])
    return [step for step in named.values() if step.kind and not step.finished_at]


def time_is_up(step: StepRow) -> WaitEnd:
    if step.kind == StepKind.RECEIVE:
        return WaitEnd(step, "It timed out before a value was sent.", raises=True)
    return WaitEnd(step, "Its sleep is over.")


def end(tx: Vendor, endings: Sequence[WaitEnd]) -> None:
    with tx.together():
        step_rows.update(tx, [ending.finished(tx.now) for ending in endings])
        tx.add_events([ending.event(tx.now) for ending in endings])


def follow(tx: Vendor, changes: Sequence[Change]) -> None:
    """Bring waits and their batches in line with these changes. Each is to a job that waits, or has waited."""
    due = []
    resumed = []
    suspended = []
    requeued = []
    cancelled = defaultdict(list)
    for change in changes:
        job, values, event = change
        if values.get("state") == State.SUSPENDED:
            suspended.append(change.after)
        elif event and event.kind is Kind.RESUMED:
            resumed.append(job)
        elif job.state == State.SUSPENDED and values.get("state") in (State.READY, State.BLOCKED):
            due.append(job)
        elif event and (values.get("cancel_requested") or values.get("state") == State.CANCELLED):
            cancelled[event.actor, event.note].append(job)
        if event and event.kind is Kind.REQUEUED:
            requeued.append(job.id)
    end(tx, [time_is_up(step) for step in awaited(tx, due) if step.kind in (StepKind.RECEIVE, StepKind.SUSPEND)])
    if resumed:
        step_rows.update(tx, [step._replace(paused_at=None) for step in awaited(tx, resumed)])
    if requeued:
        _wait_again(tx, requeued)
    awaited_batches = [step.batch_id for step in awaited(tx, suspended) if step.batch_id]
    if awaited_batches:
        # A batch that is still open needs no timer: it cannot end while this transaction has its waiter locked.
        members.look_for_end(tx, members.without_pending(tx, awaited_batches))
    for (actor, note), workflows in cancelled.items():
        _cancel_children(tx, workflows, actor, note)


def _cancel_children(tx: Vendor, workflows: Sequence[JobRow], actor: str, note: str) -> None:
    """Begin to cancel the batches of these workflows at once, since a workflow itself may take long to stop."""
    batches = db.rows(Batch).filter(id__in=families.batches_cancelled_with([job.id for job in workflows]))
    asked_earlier = [job.id for job in workflows if job.cancel_requested]
    # A batch that an earlier request has cancelled keeps the actor of that request.
    batches = batches.exclude(waiter_id__in=asked_earlier, action=BatchAction.CANCEL)
    start_action(tx, list(batches.values_list("id", flat=True)), BatchAction.CANCEL, actor, note)


def start_action(tx: Vendor, batch_ids: Collection[int], action: BatchAction, actor: str, note: str) -> None:
    """Store an action on these batches, for ``batch_actions`` to carry out.

    A retry never takes the place of a cancel that is under way.
    """
    if batch_ids and action is BatchAction.RETRY:
        locked = db.rows(Batch).select_for_update().filter(id__in=batch_ids).order_by("id")
        batch_ids = [batch.pk for batch in locked if batch.action != BatchAction.CANCEL or batch.action_after is None]
    if batch_ids:
        values = {
            "action": action.value,
            "action_at": tx.now,
            "action_after": 0,
            "action_actor": storable(actor, 255),
            "action_note": storable(note, NOTE_LIMIT),
        }
        tx.update(Batch, dict.fromkeys(sorted(batch_ids), values))
        timers.set_in(tx, TimerKind.BATCH_ACTION, batch_ids)


def _wait_again(tx: Vendor, job_ids: Collection[int]) -> None:
    """Undo the failures that these requeued jobs have died of."""
    uncaught = db.rows(Step).filter(job_id__in=job_ids, failure=Failure.UNCAUGHT)
    timed_out = []
    batch_of_step = {}
    for step_id, batch_id in uncaught.values_list("id", "batch_id"):
        if batch_id:
            batch_of_step[step_id] = batch_id
        else:
            timed_out.append(step_id)
    tx.delete(Step, timed_out)  # The timeout starts afresh.
    if not batch_of_step:
        return
    batch_ids = batch_of_step.values()
    tx.update(Step, {step_id: {"finished_at": None, "failure": None} for step_id in batch_of_step})
    tx.update(Batch, {batch_id: {"failed_when_let_go": None} for batch_id in batch_ids})
    told_as_failed = db.rows(Member).filter(batch_id__in=batch_ids, failed_when_let_go=True)
    tx.update(Member, {job_id: {"failed_when_let_go": None} for job_id in told_as_failed.values_list("id", flat=True)})
