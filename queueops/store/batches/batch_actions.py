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
    """Store the action on the batch, and in the audit. No member is changed yet."""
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
    """Lock the batch until the caller's transaction ends, so that a second operator sees what the first has done."""
    db.rows(Batch).select_for_update().filter(id=batch_id).first()


def finish(batch_ids: Collection[int], within: float = math.inf) -> None:
    """Carry out what was begun for these batches, and for those of their members. ``within`` is in seconds."""
    deadline = time.monotonic() + within
    left = sorted(batch_ids)
    stalled = 0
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
    """Act on the next few members. Returns the batches that are still to be done, and whether there was progress."""
    first = batch_ids[:MEMBERS_AT_ONCE]
    rest = batch_ids[MEMBERS_AT_ONCE:]
    batches = list(db.rows(Batch).select_for_update().filter(id__in=first).order_by("id"))
    cursors_before = [batch.action_after for batch in batches]
    workflow_ids = _carry_on(tx, batches)
    cursors_after = [batch.action_after for batch in batches]

    unfinished = [batch.pk for batch in batches if batch.action_after is not None]
    left = unfinished + rest + _under_way_for(workflow_ids)
    were_done = all(cursor is None for cursor in cursors_before)
    return left, were_done or cursors_after != cursors_before


def carry_on_unless_locked(tx: Vendor, batch_ids: Collection[int]) -> None:
    """Take the actions of these batches a step further when their timers fire. A locked batch gets a new timer."""
    under_way = db.rows(Batch).filter(id__in=batch_ids, action_after__isnull=False).order_by("id")
    batches = list(under_way.select_for_update(skip_locked=True))
    locked_by_others = set(under_way.values_list("id", flat=True)) - {batch.pk for batch in batches}
    timers.set_in(tx, TimerKind.BATCH_ACTION, locked_by_others, timers.WHILE_LOCKED)
    _carry_on(tx, batches)


def _carry_on(tx: Vendor, batches: Sequence[Batch]) -> list[int]:
    """Take the actions of these locked batches a step further. Returns the changed members that are workflows."""
    budget = MEMBERS_AT_ONCE
    workflow_ids = []
    done_with: list[int] = []
    for batch in batches:
        if batch.action_after is None:
            continue
        held_up = False
        if budget > 0:
            member_ids = _next_members(tx, batch)
            budget -= len(member_ids)
            changed, held_up = _advance(tx, batch, member_ids)
            workflow_ids += [job.id for job in changed if job.awaits is not None]
        if batch.action_after is None:
            done_with.append(batch.pk)
        else:
            delay = timers.WHILE_LOCKED if held_up else 0
            timers.set_in(tx, TimerKind.BATCH_ACTION, [batch.pk], delay)
    members.look_for_end(tx, done_with)  # A batch does not end while its action is under way.
    return workflow_ids


def _advance(tx: Vendor, batch: Batch, member_ids: list[int]) -> tuple[list[JobRow], bool]:
    """Act on these members, and move the batch's cursor, ``action_after``, past them.

    Returns the members that have changed, and whether a locked member held the action up.
    """
    jobs = tx.lock_jobs(member_ids, wait=False)
    busy = tx.existing_jobs(set(member_ids) - jobs.keys())
    passed = member_ids
    if busy:  # The cursor must not pass a member that somebody else has locked.
        first_busy = min(busy)
        passed = [job_id for job_id in member_ids if job_id < first_busy]
    changed = _act_on(tx, batch, [jobs[job_id] for job_id in passed if job_id in jobs])

    if busy or len(member_ids) == MEMBERS_AT_ONCE:
        batch.action_after = max(passed, default=batch.action_after)
    else:
        batch.action_after = None
    tx.update(Batch, {batch.pk: {"action_after": batch.action_after}})
    return changed, bool(busy)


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
    parameters = [(batch.pk, standing.value, batch.action_after or 0) for standing in standings]
    member_ids: set[int] = set()
    for rows in tx.fetch_each(f"{sql} LIMIT {MEMBERS_AT_ONCE}", parameters):
        member_ids.update(job_id for (job_id,) in rows)
    return sorted(member_ids)[:MEMBERS_AT_ONCE]


def _act_on(tx: Vendor, batch: Batch, jobs: Sequence[JobRow]) -> list[JobRow]:
    """Cancel or retry these locked members, and return the ones that have changed."""
    act = _cancel if batch.action == BatchAction.CANCEL else _retry
    return act(tx, jobs, batch.action_actor, _with_batch(batch.pk, batch.action_note))


def _with_batch(batch_id: int, note: str) -> str:
    return f"With batch {batch_id}. {note}".strip()


def _cancel(tx: Vendor, jobs: Sequence[JobRow], actor: str, note: str) -> list[JobRow]:
    asked = []
    to_cancel = []
    for job in jobs:
        asked_already = job.cancel_requested and job.state in (State.RUNNING, State.QUARANTINED)
        if job.state in FINISHED or asked_already:
            continue
        if job.state == State.QUARANTINED:
            # A person must still say what the job has done, but the job is not to go on after that.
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
