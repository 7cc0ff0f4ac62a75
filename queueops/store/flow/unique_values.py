"""Which job holds each unique value.

An enqueue locks the value's row until it commits, and a job's first claim must delete that row. So a job that was
merged into cannot start before the merge has committed, and an enqueue never locks a job that is running.

Enqueues that overlap hand that lock from one to the next, and a claim waits for no lock. So a claim that finds it held
marks the job as wanted, by a timer, and the next enqueue makes a new job.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

from queueops.fields import SECOND
from queueops.models.timers import TimerKind
from queueops.rules.states import WAITING
from queueops.store import timers
from queueops.store.records import Change, JobRow
from queueops.store.vendors.base import JOB_COLUMNS, QUEUE_ORDER, Vendor

# One row at a time, by its key: a scan, which a small table invites on MySQL, would meet other people's locks.
_HOLDER = "SELECT job_id FROM queueops_uniquevalue WHERE digest = %s"
_WANTED_FOR = 60 * SECOND
_FRONT = 20  # how many of a queue's ready jobs a claim looks at, to mark them as wanted


def lock(tx: Vendor, digests: Collection[str]) -> dict[str, int]:
    """Wait for the other enqueues of these values. Returns the job that holds each, where one does."""
    tx.lock_unique_values(sorted(digests))
    return _holders(tx, digests, tx.FOR_UPDATE)


def look_up(tx: Vendor, digests: Collection[str]) -> dict[str, int]:
    """The job that holds each of these values, where one does. It takes no lock."""
    return _holders(tx, digests, "")


def assign(tx: Vendor, holders: Mapping[str, int]) -> None:
    if holders:
        sql = "UPDATE queueops_uniquevalue SET job_id = %s WHERE digest = %s"
        tx.execute_many(sql, [(job_id, digest) for digest, job_id in holders.items()])


def being_merged(tx: Vendor, candidates: Sequence[JobRow]) -> set[int]:
    """The ids of the candidates whose value an open enqueue holds. The values of the others stay locked."""
    values = _values_of(candidates)
    if not values:
        return set()
    locked = _holders(tx, set(values.values()), tx.SKIP_LOCKED)
    others = _holders(tx, set(values.values()) - locked.keys(), "")
    return {job_id for job_id, digest in values.items() if others.get(digest) == job_id}


def ask_for_front(tx: Vendor, queue: str) -> None:
    """Mark as wanted the first ready jobs that enqueues hold, for a claim that could lock none in this queue."""
    sql = f"SELECT {JOB_COLUMNS} FROM {tx.jobs('ready')} WHERE state = 'ready' AND queue = %s {QUEUE_ORDER}"
    front = tx.fetch(f"{sql} LIMIT {_FRONT}", [queue])
    held = being_merged(tx, list(map(JobRow._make, front)))
    timers.set_in(tx, TimerKind.WANTED, held - asked_for(tx, held), _WANTED_FOR)


def asked_for(tx: Vendor, job_ids: Collection[int]) -> set[int]:
    """The ids of the jobs, among these, that a claim has marked as wanted."""
    return set(map(int, timers.are_set(tx, TimerKind.WANTED, job_ids)))


def follow(tx: Vendor, changes: Sequence[Change]) -> None:
    """Free the values of the jobs that wait no longer. An enqueue that has one locked gives it a new job anyway."""
    jobs = [job for job, values, _ in changes if job.flow_json and values.get("state", job.state) not in WAITING]
    values = _values_of(jobs)
    if not values:
        return
    holders = _holders(tx, set(values.values()), tx.SKIP_LOCKED)
    freed = [(digest,) for job_id, digest in values.items() if holders.get(digest) == job_id]
    if freed:
        tx.execute_many("DELETE FROM queueops_uniquevalue WHERE digest = %s", freed)


def _values_of(jobs: Iterable[JobRow]) -> dict[int, str]:
    """The unique value of each job that has one and has never been claimed, by id."""
    values = {}
    for job in jobs:
        flow = job.flow
        if flow and flow.unique and not job.worker:
            values[job.id] = flow.unique
    return values


def _holders(tx: Vendor, digests: Collection[str], locking: str) -> dict[str, int]:
    found = tx.fetch_each(f"{_HOLDER} {locking}", [(digest,) for digest in digests])
    holders = {}
    for digest, rows in zip(digests, found, strict=True):
        for (job_id,) in rows:
            if job_id:
                holders[digest] = job_id
    return holders
