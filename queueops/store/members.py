"""Keep each member's standing in step with its job, and notice when a batch has no member left to wait for.

Nothing here ends a batch. It leaves a ``Recheck``, on which the next claim calls ``batch_ends``.
"""

from collections.abc import Collection, Iterable, Sequence

from django.db import transaction

from queueops.models import Batch, Member
from queueops.rules.workflows import Standing, standing_of
from queueops.store import db
from queueops.store.gates import rechecks
from queueops.store.records import Change
from queueops.store.vendors.base import Vendor

RECHECK = "batch"  # in place of a gate's name
# Last first: the front of the index is littered with the entries of members that have ended.
_PENDING = f"SELECT id FROM queueops_member WHERE batch_id = %s AND standing = '{Standing.PENDING}' ORDER BY id DESC"


def add(tx: Vendor, batch_id: int, job_ids: Sequence[int]) -> None:
    count = len(job_ids)
    tx.add(Member, {"id": job_ids, "batch_id": [batch_id] * count, "standing": [Standing.PENDING.value] * count})


def follow(tx: Vendor, changes: Sequence[Change]) -> None:
    standings, ended_in, back_in = {}, set(), {}
    for job, values, _ in changes:
        if job.batch_id and (standing := standing_of(values.get("state", job.state))) != standing_of(job.state):
            standings[job.id] = {"standing": standing.value}
            if standing is Standing.PENDING:
                back_in[job.id] = job.batch_id
            else:
                ended_in.add(job.batch_id)
    tx.update(Member, standings)
    if back_in:
        _reopen(tx, back_in)
    if ended_in:
        over = without_pending(tx, ended_in)
        ask_for_look(tx, over)
        if not tx.ONE_WRITER and (others := ended_in - over):
            # The last members may be ending in another transaction, where this one's still look pending.
            # Not a partial: Django logs a failed callback by its __qualname__, and raises if it has none.
            transaction.on_commit(lambda: _look_again(others), tx.connection.alias, robust=True)


def last_pending(tx: Vendor, batch_ids: Collection[int]) -> dict[int, int]:
    """For each batch that has one, a pending member."""
    found = tx.fetch_each(f"{_PENDING} LIMIT 1", [(batch_id,) for batch_id in batch_ids])
    return {batch_id: rows[0][0] for batch_id, rows in zip(batch_ids, found, strict=True) if rows}


def without_pending(tx: Vendor, batch_ids: Collection[int]) -> set[int]:
    return set(batch_ids) - last_pending(tx, batch_ids).keys()


@db.write
def catch_up(tx: Vendor, batch_id: int) -> bool:
    """Count some members that a worker of a version without batches has ended. Returns whether there were any."""
    ids = [job_id for (job_id,) in tx.fetch(f"{_PENDING} LIMIT 500", [batch_id])]
    standings = {job.id: standing_of(job.state) for job in tx.lock_jobs(ids, wait=False).values()}
    ended = {job_id: {"standing": each.value} for job_id, each in standings.items() if each is not Standing.PENDING}
    tx.update(Member, ended)
    ask_for_look(tx, without_pending(tx, [batch_id]))
    return bool(ended)


def ask_for_look(tx: Vendor, batch_ids: Iterable[int], delay: int = 0) -> None:
    """Have a claim pass these batches to ``batch_ends.look_at``, in ``delay`` microseconds."""
    if times := {str(batch_id): tx.now + delay for batch_id in batch_ids}:
        rechecks.add(tx, RECHECK, times)
        if not delay:
            tx.wake_workers()


def with_look_asked_for(tx: Vendor, batch_ids: Collection[int]) -> set[int]:
    rows = tx.fetch_among("SELECT gate, subject FROM queueops_recheck WHERE subject = %s", list(map(str, batch_ids)))
    return {int(subject) for gate, subject in rows if gate == RECHECK}


def _look_again(batch_ids: Collection[int]) -> None:
    with db.read() as tx:
        over = without_pending(tx, batch_ids)
    if over:
        db.write(ask_for_look)(over)


def _reopen(tx: Vendor, batch_of: dict[int, int]) -> None:
    """These dead members count as pending again. Under the lock, their batches cannot be ending at the same time."""
    locked = db.rows(Batch).select_for_update().filter(id__in=set(batch_of.values())).order_by("id")
    let_go = {batch_id: failed is not None for batch_id, failed in locked.values_list("id", "failed_when_let_go")}
    tx.update(Batch, {batch_id: {"ended_at": None} for batch_id in let_go})
    tx.update(Member, {job_id: {"failed_when_let_go": True} for job_id, batch in batch_of.items() if let_go.get(batch)})
