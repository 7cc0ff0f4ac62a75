"""Moves between the waiting states: scheduled jobs fall due, and blocked ones are let through."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice

from queueops.rules.states import State
from queueops.store import db, transitions
from queueops.store.flow import expiry, gates
from queueops.store.flow.gates.base import Deployed, Gate
from queueops.store.jobs import lanes
from queueops.store.jobs.lanes import Lane
from queueops.store.records import Change, JobRow
from queueops.store.vendors.base import JOB_COLUMNS, LANE_ORDER, Vendor

AT_ONCE = 500
_LANES_AT_ONCE = 50


def promote_oldest(tx: Vendor) -> int:
    """Take the jobs that have been due longest out of ``scheduled``, and say how many there were."""
    due = tx.fetch(
        f"SELECT {JOB_COLUMNS} FROM {tx.jobs('scheduled')} "
        f"WHERE state = 'scheduled' AND run_after <= %s ORDER BY run_after LIMIT {AT_ONCE} {tx.SKIP_LOCKED}",
        [tx.now],
    )
    place(tx, list(map(JobRow._make, due)))
    return len(due)


def promote_urgent() -> Iterator[bool]:
    """While more jobs are due than one claim promotes, take the first of each lane ahead of the oldest.

    So they keep no other queue, priority or tenant waiting. Yields after each short step whether it made any job ready.
    """
    with db.read() as tx:
        due = tx.count("scheduled", "state = 'scheduled' AND run_after <= %s ORDER BY run_after", [tx.now], AT_ONCE)
        if due < AT_ONCE:
            return
    scheduled = _scheduled_lanes(db.vendor())
    while True:
        with db.read() as tx:
            some = list(islice(scheduled, _LANES_AT_ONCE))
            if not some:
                return
            sql = (
                f"SELECT id FROM {tx.jobs('due')} WHERE state = 'scheduled' AND queue = %s AND priority = %s "
                f"AND tenant = %s AND run_after <= %s {LANE_ORDER} LIMIT {AT_ONCE}"
            )
            found = tx.fetch_each(sql, [(*lane, tx.now) for lane in some])
        ids = [job_id for rows in found for (job_id,) in rows]
        for start in range(0, len(ids), AT_ONCE):
            yield _promote_by_id(ids[start : start + AT_ONCE])
        if not ids:
            yield False


def _scheduled_lanes(tx: Vendor) -> Iterator[Lane]:
    for queue in tx.distinct("due", State.SCHEDULED, "queue"):
        for priority in lanes.priorities(tx, State.SCHEDULED, queue):
            for tenant in lanes.all_tenants(tx, State.SCHEDULED, queue, priority, at_once=_LANES_AT_ONCE):
                yield Lane(queue, priority, tenant)


def recheck(tx: Vendor, gate: Gate, keys: Collection[str], deployed: Deployed) -> bool:
    """Let through the jobs of these keys that have room now. Returns whether any job has moved."""
    moves = gates.let_through(tx, gate, gate.recheck(tx, keys, deployed))
    transitions.apply(tx, moves)
    return bool(moves)


def sweep(deployed: Deployed = lambda task: None) -> Iterator[bool]:
    """Let through the blocked jobs that nothing else did: two transactions can each miss the other's change.

    Yields after each short step whether it made any job ready.
    """
    for gate in gates.GATES:
        for keys in gate.stranded(deployed):
            if keys:
                yield db.write(recheck)(gate, keys, deployed)
            else:
                yield False


@db.write
def _promote_by_id(tx: Vendor, ids: list[int]) -> bool:
    jobs = tx.lock_jobs(ids, wait=False).values()
    place(tx, [job for job in jobs if job.state == State.SCHEDULED and job.run_after <= tx.now])
    return tx.woke_workers


def place(tx: Vendor, jobs: Sequence[JobRow]) -> None:
    """Make each of these due, locked jobs ready, or blocked at the gate that holds it."""
    changes = []
    for job, hold in zip(jobs, gates.holds_for(tx, jobs), strict=True):
        if job.state != State.BLOCKED or hold != job.hold:
            values = gates.waiting(tx, job, hold)
            if expiry.is_expired(job, tx.now):  # A later time would say that a gate had held it.
                values["changed_at"] = job.changed_at
            changes.append(Change(job, values))
    transitions.apply(tx, changes)


def resume(tx: Vendor, jobs: Sequence[JobRow]) -> None:
    """Make these suspended, locked jobs due now."""
    _end_suspension(tx, jobs, lambda job: tx.now)


def wake(tx: Vendor, jobs: Sequence[JobRow]) -> None:
    """Make these suspended, locked jobs due as of their deadlines, which have passed."""
    _end_suspension(tx, jobs, lambda job: job.wakes_at)


def _end_suspension(tx: Vendor, jobs: Sequence[JobRow], due_since: Callable[[JobRow], int | None]) -> None:
    changes = []
    for job, hold in zip(jobs, gates.holds_for(tx, jobs), strict=True):
        values = gates.waiting(tx, job, hold)
        values["run_after"] = due_since(job)
        changes.append(Change(job, values))
    transitions.apply(tx, changes)
