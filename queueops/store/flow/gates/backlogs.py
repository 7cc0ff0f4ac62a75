"""Read the jobs that a limit or a rate holds.

Room is given out in each queue separately, so that a paused or unserved queue cannot sit on it.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from queueops.rules.flow import GateName
from queueops.rules.states import State
from queueops.store.records import JobRow
from queueops.store.vendors.base import GATE_ORDER, JOB_COLUMNS, Vendor

ANY_PRIORITY = -100
STEP_OVER = 200  # jobs at a time that one gate hands to another, to reach those behind them


class Backlog(NamedTuple):
    """The jobs that one gate holds under one key in one queue."""

    key: str
    queue: str


class Usage:
    """How many running and ready jobs some keys have. One statement reads both, so none is counted twice or missed."""

    def __init__(self, tx: Vendor, gate: GateName, keys: Collection[str]) -> None:
        self.running: Counter[str] = Counter()
        self.ready: defaultdict[Backlog, Counter[int]] = defaultdict(Counter)  # by priority
        rows = tx.fetch_among(
            f"SELECT state, gate_key, queue, priority, COUNT(*) FROM {tx.jobs('gated')} "
            f"WHERE state IN ('ready', 'running') AND gate = '{gate}' AND gate_key = %s "
            "GROUP BY state, gate_key, queue, priority ORDER BY state, gate_key, queue, priority DESC",
            keys,
        )
        for state, key, queue, priority, count in rows:
            if state == State.RUNNING:
                self.running[key] += count
            else:
                self.ready[Backlog(key, queue)][priority] = count

    def ahead(self, backlog: Backlog, priority: int = ANY_PRIORITY) -> int:
        """The ready jobs that would go before a new one of this priority."""
        return sum(count for theirs, count in self.ready[backlog].items() if theirs >= priority)


def of(tx: Vendor, gate: GateName, keys: Iterable[str]) -> list[Backlog]:
    """The backlogs of these keys.

    Each round hops to the next queue of all keys at once. Most keys have jobs in one queue only, which takes one round.
    """
    queues = f"SELECT queue {held_by(tx, gate)}"
    sql = f"SELECT ({queues} AND queue > %s ORDER BY queue LIMIT 1), ({queues} ORDER BY queue DESC LIMIT 1)"
    backlogs = []
    unfinished = [Backlog(key, "") for key in keys]
    while unfinished:
        asked = unfinished
        unfinished = []
        found = tx.fetch_each(sql, [(key, queue, key) for key, queue in asked])
        for backlog, [(next_queue, last_queue)] in zip(asked, found, strict=True):
            if next_queue is None:
                continue
            backlogs.append(Backlog(backlog.key, next_queue))
            if next_queue != last_queue:
                unfinished.append(Backlog(backlog.key, next_queue))
    return backlogs


def first_jobs(tx: Vendor, gate: GateName, backlogs: Iterable[Backlog]) -> dict[Backlog, JobRow]:
    """The first job of each backlog that has any. Takes no lock."""
    found = _read(tx, gate, dict.fromkeys(backlogs, 1), "")
    return {backlog: jobs[0] for backlog, jobs in found.items() if jobs}


def lock_first(tx: Vendor, gate: GateName, counts: Mapping[Backlog, int]) -> dict[Backlog, list[JobRow]]:
    """Lock as many of each backlog's first jobs as ``counts`` says, stepping over those that are locked."""
    return _read(tx, gate, counts, tx.SKIP_LOCKED)


def _read(tx: Vendor, gate: GateName, counts: Mapping[Backlog, int], locking: str) -> dict[Backlog, list[JobRow]]:
    sql = f"SELECT {JOB_COLUMNS} {held_by(tx, gate)} AND queue = %s {GATE_ORDER} LIMIT %s {locking}"
    found = tx.fetch_each(sql, [(*backlog, count) for backlog, count in counts.items()])
    return {backlog: list(map(JobRow._make, rows)) for backlog, rows in zip(counts, found, strict=True)}


def held_by(tx: Vendor, gate: GateName) -> str:
    """The part of a SELECT that finds the jobs which this gate holds. Its one parameter is the key."""
    return f"FROM {tx.jobs('gated')} WHERE state = 'blocked' AND gate = '{gate}' AND gate_key = %s"


def may_hide_others(job: JobRow) -> bool:
    """Whether this blocked job's other gate can hold it, and yet let a job behind it in this backlog pass.

    Such a backlog has to be stepped through. Any other is left alone, or the two gates would hand it back and forth.
    A job whose two keys have the same value by chance is mistaken for the other kind. The sweep then moves on.
    """
    flow = job.flow
    if not (flow and flow.rate and flow.limit):
        return False
    limit_name = flow.limit_name or job.task
    split_alike = flow.limit.key == f"{limit_name}:{flow.rate.value}"
    if job.gate == GateName.LIMIT:
        limit_is_shared = limit_name != job.task
        return limit_is_shared or (flow.rate.value is not None and not split_alike)
    rate_is_shared = flow.rate.name != job.task
    limit_is_split = flow.limit.key != limit_name
    return rate_is_shared or (limit_is_split and not split_alike)
