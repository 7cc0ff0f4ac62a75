"""Cancel or retry a batch as a whole.

The action is stored on the batch and carried out a few members at a time, by whoever gets there first: the caller, or
the leader, whom a timer reminds. So a batch of a million takes no long transaction, and a crash halfway loses nothing.
"""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Sequence

from queueops.exceptions import InvalidTransition
from queueops.models import Batch, Job
from queueops.models.timers import TimerKind
from queueops.rules.states import FINISHED, Kind, State
from queueops.rules.workflows import BatchAction, Standing
from queueops.store import audit, db, timers, transitions
from queueops.store.batches import families, members
from queueops.store.operator import one_job, orders, safeguards
from queueops.store.operator.orders import Action, Order
from queueops.store.operator.safeguards import Confirmed
from queueops.store.records import Change, JobRow, NewEvent
from queueops.store.steps import waits
from queueops.store.vendors.base import Vendor

MEMBERS_AT_ONCE = 500
_GIVE_WAY_AFTER = 20  # tries in a row that found a member locked; workers then do the rest


def act(batch_id: int, action: BatchAction, *, actor: str, note: str, despite_amends: bool) -> None:
    """Begin the action, and carry it out."""
    begin(batch_id, action, actor=actor, note=note, despite_amends=despite_amends)
    finish([batch_id])


@db.write
def begin(
    tx: Vendor, batch_id: int, action: BatchAction, *, actor: str = "", note: str = "", despite_amends: bool = False
) -> None:
    """No member is changed yet."""
    batch = db.rows(Batch).select_for_update().filter(id=batch_id).first()
    if batch is None:
        raise InvalidTransition(f"Batch {batch_id} does not exist.")
    changed = families.reached_by(action, [batch_id])

    if action is BatchAction.RETRY:
        safeguards.check_retry(tx, batch_id, Confirmed(despite_amends=despite_amends))
        note = safeguards.noting_amends(note, despite_amends)
        waiters = orders.requeue_waiters(tx, families.waiter_to_retry(batch_id), actor, _with_batch(batch_id, note))
        changed = changed.plus(families.Count(waiters))
    waits.start_action(tx, [batch_id], action, actor, note)

    target = f"batch {batch_id} {batch.name}".strip()
    audit.record(tx, actor, f"{action}_batch", f"{target}: {changed.in_words('job')}", note)


@db.write
def lock(tx: Vendor, batch_id: int) -> None:
    """Until the caller's transaction ends, so that of two operators the second sees what the first has done."""
    db.rows(Batch).select_for_update().filter(id=batch_id).first()


def finish(batch_ids: Collection[int], within: float = math.inf) -> None:
    """Carry out what was begun for these batches, and for those of their members. ``within`` is in seconds."""
    deadline = time.monotonic() + within
    left, stalled = sorted(batch_ids), 0
    while left and stalled < _GIVE_WAY_AFTER:
        left, moved = _one_step(left)
        if time.monotonic() > deadline:
            return
        stalled = 0 if moved else stalled + 1
        if left:
            db.breathe()
            time.sleep(0.005 * stalled)


def cancel_job(job_id: int, *, actor: str = "", note: str = "", seen: int | None = None) -> Job:
    """Cancel a job, and the jobs that it waits for. A running job is only asked to stop."""
    job = one_job.cancel(job_id, actor=actor, note=note, seen=seen)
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
    reached = _carry_on(tx, batches)
    left = [*(batch.pk for batch in batches if batch.action_after is not None), *rest, *_under_way_for(reached)]
    were_done = all(cursor is None for cursor in before)
    return left, were_done or before != [batch.action_after for batch in batches]


def carry_on_unless_locked(tx: Vendor, batch_ids: Collection[int]) -> None:
    """For a timer."""
    under_way = db.rows(Batch).filter(id__in=batch_ids, action_after__isnull=False).order_by("id")
    batches = list(under_way.select_for_update(skip_locked=True))
    locked_by_others = set(under_way.values_list("id", flat=True)) - {batch.pk for batch in batches}
    timers.set_in(tx, TimerKind.BATCH_ACTION, locked_by_others, timers.WHILE_LOCKED)
    _carry_on(tx, batches)


def _carry_on(tx: Vendor, batches: Sequence[Batch]) -> list[int]:
    """Take the actions of these locked batches a step further. Returns the changed members that are workflows."""
    room = MEMBERS_AT_ONCE
    reached, done_with = [], []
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
        if batch.action_after is None:
            done_with.append(batch.pk)
        else:
            timers.set_in(tx, TimerKind.BATCH_ACTION, [batch.pk], timers.WHILE_LOCKED if held_up else 0)
    members.look_for_end(tx, done_with)  # A batch does not end while its action is under way.
    return reached


def cancel_ahead(tx: Vendor, jobs: Collection[JobRow]) -> set[int]:
    """Cancel those of these locked jobs that a cancel from above has yet to reach, and return their ids."""
    cancels = families.cancels_above(tx, {job.batch_id for job in jobs if job.batch_id})
    if not cancels:
        return set()
    ahead = defaultdict(list)
    for job in jobs:
        if job.batch_id in cancels:
            ahead[cancels[job.batch_id]].append(job)
    reached = []
    for cancel, its_jobs in ahead.items():
        reached += _cancel(tx, its_jobs, cancel.actor, _with_batch(cancel.batch_id, cancel.note))
    return {job.id for job in reached}


def _next_members(tx: Vendor, batch: Batch) -> list[int]:
    sql = "SELECT id FROM queueops_member WHERE batch_id = %s AND standing = %s AND id > %s ORDER BY id"
    standings = [Standing.FAILED, Standing.PENDING] if batch.action == BatchAction.CANCEL else [Standing.FAILED]
    each = [(batch.pk, standing.value, batch.action_after or 0) for standing in standings]
    found = tx.fetch_each(f"{sql} LIMIT {MEMBERS_AT_ONCE}", each)
    return sorted({job_id for rows in found for (job_id,) in rows})[:MEMBERS_AT_ONCE]


def _act_on(tx: Vendor, batch: Batch, jobs: Sequence[JobRow]) -> list[JobRow]:
    """Returns those of these locked members that it has changed."""
    act = _cancel if batch.action == BatchAction.CANCEL else _retry
    return act(tx, jobs, batch.action_actor, _with_batch(batch.pk, batch.action_note))


def _with_batch(batch_id: int, note: str) -> str:
    return f"With batch {batch_id}. {note}".strip()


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
    orders.apply(tx, to_cancel, Order(Action.CANCEL, actor, note))
    return to_cancel + [change.job for change in asked]


def _retry(tx: Vendor, jobs: Sequence[JobRow], actor: str, note: str) -> list[JobRow]:
    dead = [job for job in jobs if job.state == State.DEAD]
    failed_below = families.batches_died_of([job.id for job in dead if job.awaits is not None])
    waits.start_action(tx, list(failed_below.values()), BatchAction.RETRY, actor, note)
    orders.apply(tx, dead, Order(Action.REQUEUE, actor, note))
    return dead
