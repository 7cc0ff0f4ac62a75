"""Read the jobs that wait under a ``limit_key``. Limits and rates both keep theirs there.

Room is given out in each queue separately, so that a paused or unserved one cannot sit on it.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from queueops.rules.states import State
from queueops.store.records import JobRow
from queueops.store.vendors.base import CLAIM_ORDER, JOB_COLUMNS, Vendor

ANY_PRIORITY = -100
STEP_OVER = 200  # jobs at a time that one gate hands to another, to reach those behind them


class Backlog(NamedTuple):
    """The blocked jobs of one key in one queue."""

    key: str
    queue: str


class Usage:
    """How many running and ready jobs some keys have. It is one statement, so no job is counted twice or missed."""

    def __init__(self, tx: Vendor, keys: Collection[str]) -> None:
        self.running: Counter[str] = Counter()
        self.ready: defaultdict[tuple[str, str], Counter[int]] = defaultdict(Counter)  # by key and queue, then priority
        rows = tx.fetch_among(
            f"SELECT state, limit_key, queue, priority, COUNT(*) FROM {tx.jobs('limited')} "
            "WHERE state IN ('ready', 'running') AND limit_key = %s "
            "GROUP BY state, limit_key, queue, priority ORDER BY state, limit_key, queue, priority DESC",
            keys,
        )
        for state, key, queue, priority, count in rows:
            if state == State.RUNNING:
                self.running[key] += count
            else:
                self.ready[key, queue][priority] = count

    def ahead(self, key: str, queue: str, priority: int = ANY_PRIORITY) -> int:
        """The ready jobs that would go before a new one of this priority."""
        return sum(count for theirs, count in self.ready[key, queue].items() if theirs >= priority)


def of(tx: Vendor, keys: Iterable[str]) -> list[Backlog]:
    """Hop from queue to queue, for all keys at once. Most keys have jobs in one queue only, which takes one round."""
    backlogs, unfinished = [], [Backlog(key, "") for key in keys]
    while unfinished:
        queues = f"SELECT queue {under_key(tx)}"
        sql = f"SELECT ({queues} AND queue > %s ORDER BY queue LIMIT 1), ({queues} ORDER BY queue DESC LIMIT 1)"
        found = tx.fetch_each(sql, [(key, queue, key) for key, queue in unfinished])
        asked, unfinished = unfinished, []
        for backlog, [(following, last)] in zip(asked, found, strict=True):
            if following is not None:
                backlogs.append(Backlog(backlog.key, following))
                if following != last:
                    unfinished.append(Backlog(backlog.key, following))
    return backlogs


def first_jobs(tx: Vendor, backlogs: Iterable[Backlog]) -> dict[Backlog, JobRow]:
    """It takes no lock, and leaves out a backlog that is empty."""
    found = _read(tx, dict.fromkeys(backlogs, 1), "")
    return {backlog: jobs[0] for backlog, jobs in found.items() if jobs}


def lock_first(tx: Vendor, counts: Mapping[Backlog, int]) -> dict[Backlog, list[JobRow]]:
    """So many of each backlog's jobs, stepping over those that are locked."""
    return _read(tx, counts, tx.SKIP_LOCKED)


def _read(tx: Vendor, counts: Mapping[Backlog, int], locking: str) -> dict[Backlog, list[JobRow]]:
    sql = f"SELECT {JOB_COLUMNS} {under_key(tx)} AND queue = %s {CLAIM_ORDER} LIMIT %s {locking}"
    found = tx.fetch_each(sql, [(*backlog, count) for backlog, count in counts.items()])
    return {backlog: list(map(JobRow._make, rows)) for backlog, rows in zip(counts, found, strict=True)}


def under_key(tx: Vendor) -> str:
    """The part of a SELECT that finds the jobs held under the key which is its parameter."""
    return f"FROM {tx.jobs('limited')} WHERE state = 'blocked' AND limit_key = %s"


def may_hide_others(job: JobRow) -> bool:
    """Of a blocked job: whether its other gate can hold it and yet let a job behind it in this backlog pass.

    Such a backlog has to be stepped through. Any other is left alone, or the two gates would hand it back and forth.
    """
    if not (job.flow and (rate := job.flow.rate) and (limit := job.limit)):
        return False
    split_alike = limit.key == f"{job.task}:{rate.value}"
    if job.limit_key == limit.key:
        return rate.value is not None and not split_alike
    return rate.name != job.task or not (split_alike or limit.key == job.task)
