"""Cancel or retry a batch as a whole.

The action is stored on the batch and carried out a few members at a time, by whoever gets there first: the caller, or
any worker. So a batch of a million takes no long transaction, and a crash halfway loses nothing.
"""

import time
from collections.abc import Collection, Iterator, Sequence

from django.db.models import Exists, OuterRef

from queueops.exceptions import InvalidTransition
from queueops.models import Batch, Job, Member, Step
from queueops.rules.states import FINISHED, Kind, Reason, State
from queueops.rules.workflows import BatchAction, Failure, Standing
from queueops.store import audit, db, members, operate, orders, transitions, waits
from queueops.store.gates import rechecks
from queueops.store.orders import Action, Order
from queueops.store.records import Change, JobRow, NewEvent
from queueops.store.vendors.base import Vendor

MEMBERS_AT_ONCE = 500
_GIVE_WAY_AFTER = 20  # tries in a row that found a member locked; workers then do the rest


@db.write
def begin(tx: Vendor, batch_id: int, action: BatchAction, *, actor: str = "", note: str = "") -> None:
    """No member is changed yet."""
    if not (batch := db.rows(Batch).filter(id=batch_id).first()):
        raise InvalidTransition(f"Batch {batch_id} does not exist.")
    if action is BatchAction.RETRY:
        _requeue_waiters(tx, batch, actor, note)
    waits.start_action(tx, [batch_id], action, actor, note)
    audit.record(tx, actor, f"{action}_batch", f"batch {batch_id} {batch.name}".strip(), note)


def _requeue_waiters(tx: Vendor, batch: Batch | None, actor: str, note: str) -> None:
    """Requeue the job that is dead because this batch failed, and so on upwards, unless it would just die again."""
    failed = db.rows(Member).filter(standing=Standing.FAILED)
    # The retry brings back this batch's dead members, but not its cancelled ones.
    stay_failed = failed.filter(Exists(db.rows(Job).filter(id=OuterRef("id"), state=State.CANCELLED)))
    while batch and batch.waiter_id and not stay_failed.filter(batch_id=batch.pk).exists():
        waiters = list(tx.lock_jobs([batch.waiter_id], wait=True).values())
        dead = [job for job, batch_id in _dead_of_a_batch(waiters) if batch_id == batch.pk]
        orders.apply(tx, dead, Order(Action.REQUEUE, actor, note, audited=False))
        batch = db.rows(Batch).filter(id__in=[job.batch_id for job in dead if job.batch_id]).first()
        stay_failed = failed  # In the batches above, no other member is being retried.


def finish(batch_ids: Collection[int]) -> None:
    """Carry out what was begun for these batches, and for those of their members."""
    for _ in in_steps(batch_ids):
        pass


def in_steps(batch_ids: Collection[int]) -> Iterator[bool]:
    """``finish``, which yields after each short transaction whether it got anywhere."""
    left, stalled = sorted(batch_ids), 0
    while left and stalled < _GIVE_WAY_AFTER:
        left, moved = _one_step(left)
        stalled = 0 if moved else stalled + 1
        yield moved
        if left:
            db.breathe()
            time.sleep(0.005 * stalled)


def cancel_job(job_id: int, *, actor: str = "", note: str = "", seen: int | None = None) -> Job:
    """Cancel a job, and the jobs that it waits for. A running job is only asked to stop."""
    job = operate.cancel(job_id, actor=actor, note=note, seen=seen)
    if job.awaits is not None:
        finish(_under_way_for([job.id]))
    return job


def _under_way_for(job_ids: Collection[int]) -> list[int]:
    return list(db.rows(Batch).filter(waiter_id__in=job_ids, action_after__isnull=False).values_list("id", flat=True))


@db.write
def _one_step(tx: Vendor, batch_ids: list[int]) -> tuple[list[int], bool]:
    """Returns the batches that are still to be done, and whether it got anywhere."""
    first, rest = batch_ids[:MEMBERS_AT_ONCE], batch_ids[MEMBERS_AT_ONCE:]
    batches = list(db.rows(Batch).select_for_update().filter(id__in=first).order_by("id"))
    before = [batch.action_after for batch in batches]
    reached = carry_on(tx, batches)
    left = [*(batch.pk for batch in batches if batch.action_after is not None), *rest, *_under_way_for(reached)]
    were_done = all(cursor is None for cursor in before)
    return left, were_done or before != [batch.action_after for batch in batches]


def carry_on(tx: Vendor, batches: Sequence[Batch]) -> list[int]:
    """Take the actions of these locked batches a step further. Returns the changed members that are workflows."""
    room, reached = MEMBERS_AT_ONCE, []
    for batch in batches:
        if batch.action_after is None:
            continue
        held_up = False
        if room > 0:
            ids = _next_members(tx, batch)
            jobs = tx.lock_jobs(ids, wait=False)
            busy = tx.existing_jobs(set(ids) - jobs.keys())
            # The cursor must not pass a member that somebody else has locked.
            done = [job_id for job_id in ids if not busy or job_id < min(busy)]
            changed = _act_on(tx, batch, [jobs[job_id] for job_id in done if job_id in jobs])
            reached += [job.id for job in changed if job.awaits is not None]
            room, held_up = room - len(ids), bool(busy)
            batch.action_after = max(done, default=batch.action_after) if busy or len(ids) == MEMBERS_AT_ONCE else None
            tx.update(Batch, {batch.pk: {"action_after": batch.action_after}})
        if batch.action_after is not None:
            members.ask_for_look(tx, [batch.pk], rechecks.WHILE_LOCKED if held_up else 0)
    return reached


def cancel_ahead(tx: Vendor, jobs: Sequence[JobRow]) -> set[int]:
    """Cancel those of these locked jobs that their batch's cancel has yet to reach, so that they do not start."""
    batch_ids = {job.batch_id for job in jobs if job.batch_id}
    cancelling = db.rows(Batch).filter(id__in=batch_ids, action=BatchAction.CANCEL, action_after__isnull=False)
    cancelled = []
    for batch in cancelling if batch_ids else ():
        ahead = [job for job in jobs if job.batch_id == batch.pk and job.id > (batch.action_after or 0)]
        cancelled += _act_on(tx, batch, ahead)
    return {job.id for job in cancelled}


def _next_members(tx: Vendor, batch: Batch) -> list[int]:
    sql = "SELECT id FROM queueops_member WHERE batch_id = %s AND standing = %s AND id > %s ORDER BY id"
    standings = [Standing.FAILED, Standing.PENDING] if batch.action == BatchAction.CANCEL else [Standing.FAILED]
    each = [(batch.pk, standing.value, batch.action_after or 0) for standing in standings]
    found = tx.fetch_each(f"{sql} LIMIT {MEMBERS_AT_ONCE}", each)
    return sorted({job_id for rows in found for (job_id,) in rows})[:MEMBERS_AT_ONCE]


def _act_on(tx: Vendor, batch: Batch, jobs: Sequence[JobRow]) -> list[JobRow]:
    """Returns those of these locked members that it has cancelled, asked to stop or requeued."""
    act = _cancel if batch.action == BatchAction.CANCEL else _retry
    return act(tx, jobs, batch.action_actor, f"With batch {batch.pk}. {batch.action_note}".strip())


def _cancel(tx: Vendor, jobs: Sequence[JobRow], actor: str, note: str) -> list[JobRow]:
    asked, to_cancel = [], []
    for job in jobs:
        if job.state in FINISHED or (job.cancel_requested and job.state in (State.RUNNING, State.QUARANTINED)):
            continue
        if job.state == State.QUARANTINED:  # A person must still say what it has done, but it is not to go on then.
            event = NewEvent(job.id, tx.now, Kind.CANCEL_REQUESTED, actor=actor, note=note)
            asked.append(Change(job, {"cancel_requested": True}, event))
        else:
            to_cancel.append(job)
    transitions.apply(tx, asked)
    orders.apply(tx, to_cancel, Order(Action.CANCEL, actor, note, audited=False))
    return to_cancel


def _retry(tx: Vendor, jobs: Sequence[JobRow], actor: str, note: str) -> list[JobRow]:
    dead = [job for job in jobs if job.state == State.DEAD]
    waits.start_action(tx, [batch_id for _, batch_id in _dead_of_a_batch(dead)], BatchAction.RETRY, actor, note)
    orders.apply(tx, dead, Order(Action.REQUEUE, actor, note, audited=False))
    return dead


def _dead_of_a_batch(jobs: Sequence[JobRow]) -> list[tuple[JobRow, int]]:
    """Those that are dead because a batch which they waited for has failed, each with the id of that batch."""
    dead = {job.id: job for job in jobs if job.state == State.DEAD and job.awaits is not None}
    found = []
    for step in db.rows(Step).filter(job_id__in=dead, batch_id__isnull=False) if dead else ():
        job = dead[step.job_id]
        died_waiting = job.reason == Reason.BATCH_FAILED and step.name == job.awaits
        if step.batch_id and (died_waiting or step.failure == Failure.UNCAUGHT):
            found.append((job, step.batch_id))
    return found
