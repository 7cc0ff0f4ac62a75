"""Keep each member's standing in step with its job, and notice when a batch has no member left to wait for.

This module ends no batch. It sets a timer, which calls ``batch_ends``.
"""

from collections.abc import Collection, Sequence

from queueops.fields import SECOND
from queueops.models import Batch, Member
from queueops.models.timers import TimerKind
from queueops.rules.workflows import Standing, standing_of
from queueops.store import db, timers
from queueops.store.records import Change
from queueops.store.vendors.base import Vendor

_AFTER_COMMIT = SECOND // 10  # long enough that no transaction fires its own timer, and few timers fire at all


def add(tx: Vendor, batch_id: int, job_ids: Sequence[int]) -> None:
    count = len(job_ids)
    tx.add(Member, {"id": job_ids, "batch_id": [batch_id] * count, "standing": [Standing.PENDING.value] * count})


def follow(tx: Vendor, changes: Sequence[Change]) -> None:
    """Give the members the standings that these changes imply, and reopen their batches or set timers to end them."""
    standings = {}
    ended_in = set()
    back_in = {}
    for job, values, _ in changes:
        standing = standing_of(values.get("state", job.state))
        if not job.batch_id or standing == standing_of(job.state):
            continue
        standings[job.id] = {"standing": standing.value}
        if standing is Standing.PENDING:
            back_in[job.id] = job.batch_id
        else:
            ended_in.add(job.batch_id)
    with tx.together():
        tx.update(Member, standings)
        if not tx.ONE_WRITER:  # The other members may be ending in a transaction where these still look pending.
            timers.set_in(tx, TimerKind.BATCH_END, ended_in, _AFTER_COMMIT)
    if back_in:
        _reopen(tx, back_in)
    if ended_in:
        look_for_end(tx, without_pending(tx, ended_in))


def last_pending(tx: Vendor, batch_ids: Collection[int]) -> dict[int, int]:
    """For each batch that has one, a pending member."""
    # Last first: the front of the index is littered with the entries of members that have ended.
    pending = f"SELECT id FROM queueops_member WHERE batch_id = %s AND standing = '{Standing.PENDING}'"
    found = tx.fetch_each(f"{pending} ORDER BY id DESC LIMIT 1", [(batch_id,) for batch_id in batch_ids])
    last = {}
    for batch_id, rows in zip(batch_ids, found, strict=True):
        if rows:
            [(member_id,)] = rows
            last[batch_id] = member_id
    return last


def without_pending(tx: Vendor, batch_ids: Collection[int]) -> set[int]:
    return set(batch_ids) - last_pending(tx, batch_ids).keys()


def look_for_end(tx: Vendor, batch_ids: Collection[int]) -> None:
    """Have a worker see at once whether these batches are over."""
    if batch_ids:
        timers.set_in(tx, TimerKind.BATCH_END, batch_ids)
        tx.wake_workers()


def _reopen(tx: Vendor, batch_of: dict[int, int]) -> None:
    """Reopen the batches of these dead members, which count as pending again.

    Under the lock, the batches cannot be ending at the same time.
    """
    locked = db.rows(Batch).select_for_update().filter(id__in=set(batch_of.values())).order_by("id")
    let_go = {batch_id: failed is not None for batch_id, failed in locked.values_list("id", "failed_when_let_go")}
    tx.update(Batch, {batch_id: {"ended_at": None} for batch_id in let_go})
    told_as_failed = [job_id for job_id, batch_id in batch_of.items() if let_go.get(batch_id)]
    tx.update(Member, {job_id: {"failed_when_let_go": True} for job_id in told_as_failed})
