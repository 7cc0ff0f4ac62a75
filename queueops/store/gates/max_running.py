"""``max_running``: at most so many jobs with one limit key run at once.

Each queue keeps as many of a key's jobs ready as the key has free places, and the rest blocked. That is counted for
each queue, so that a paused or unserved one cannot sit on the free places. A row with a key but no size is
none of this gate's business.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from queueops.rules.options import Limit
from queueops.rules.states import State
from queueops.store import db
from queueops.store.gates.base import DueJob
from queueops.store.records import Change, JobRow
from queueops.store.vendors.base import CLAIM_ORDER, JOB_COLUMNS, Vendor

_LOCKS = 1024  # keys share this many lock rows, so the table needs no pruning
_MOST_RELEASED = 1000  # of one key and queue at a time
_SWEEP_WINDOW, _SWEEP_WINDOWS = 100, 20  # blocked jobs that one statement reads, and such statements in one step
_ANY_PRIORITY = -100


class _Backlog(NamedTuple):
    """The blocked jobs of one key in one queue."""

    limit: Limit
    queue: str


class _Usage:
    """How many running and ready jobs some keys have. It is one statement, so no job is counted twice or missed."""

    def __init__(self, tx: Vendor, limits: Iterable[Limit]) -> None:
        self.running: Counter[str] = Counter()
        self.ready: defaultdict[tuple[str, str], Counter[int]] = defaultdict(Counter)  # by key and queue, then priority
        rows = tx.fetch_among(
            f"SELECT state, limit_key, queue, priority, COUNT(*) FROM {tx.jobs('limited')} "
            "WHERE state IN ('ready', 'running') AND limit_key = %s "
            "GROUP BY state, limit_key, queue, priority ORDER BY state, limit_key, queue, priority DESC",
            {limit.key for limit in limits},
        )
        for state, key, queue, priority, count in rows:
            if state == State.RUNNING:
                self.running[key] += count
            else:
                self.ready[key, queue][priority] = count

    def free_places(self, limit: Limit, queue: str, priority: int = _ANY_PRIORITY) -> int:
        """For a job of this priority, which goes ahead of the ready ones that have less."""
        ahead = sum(count for theirs, count in self.ready[limit.key, queue].items() if theirs >= priority)
        return limit.size - self.running[limit.key] - ahead


class MaxRunning:
    def would_hold(self, tx: Vendor, jobs: Sequence[DueJob]) -> set[int]:
        limits = {position: limit for position, job in enumerate(jobs) if (limit := job.limit)}
        if not limits:
            return set()
        usage, held = _Usage(tx, limits.values()), set()
        for position, limit in limits.items():
            job = jobs[position]
            if usage.free_places(limit, job.queue, job.priority) > 0:
                usage.ready[limit.key, job.queue][job.priority] += 1
            else:
                held.add(position)
        return held

    def refuse(self, tx: Vendor, candidates: Sequence[JobRow]) -> set[int]:
        limits = {job.id: limit for job in candidates if (limit := job.limit)}
        if not limits:
            return set()
        # All locks at once and in one order, so that workers cannot deadlock.
        tx.lock(sorted({zlib.crc32(limit.key.encode()) % _LOCKS for limit in limits.values()}))
        running, refused = _Usage(tx, limits.values()).running, set()
        for job_id, limit in limits.items():
            if running[limit.key] < limit.size:
                running[limit.key] += 1
            else:
                refused.add(job_id)
        return refused

    def release(self, tx: Vendor, changes: Sequence[Change]) -> list[JobRow]:
        limits = {limit.key: limit for change in changes for limit in _with_new_room(change) if limit}
        if not limits:
            return []
        rows = _with_a_free_place(tx, _backlogs(tx, limits.values()), JOB_COLUMNS, tx.SKIP_LOCKED)
        return list(map(JobRow._make, rows))

    def stranded(self) -> Iterator[list[int]]:
        after: str | None = ""
        while after is not None:
            with db.read() as tx:
                backlogs, after = _next_backlogs(tx, after)
                ids = [job_id for (job_id,) in _with_a_free_place(tx, backlogs, "id", "")]
            yield ids


def _with_new_room(change: Change) -> Sequence[Limit | None]:
    job, values = change.job, change.values
    if "limit_key" in values:  # a deploy has changed the job's limit: it leaves the old one, and the new may be larger
        return job.limit, Limit(values["limit_key"], values["limit_size"]) if values["limit_key"] else None
    had_a_place = job.limit_key and job.state in (State.READY, State.RUNNING)
    return [job.limit] if had_a_place and values.get("state") not in (None, State.RUNNING, State.BLOCKED) else ()


def _with_a_free_place(tx: Vendor, backlogs: Collection[_Backlog], columns: str, locking: str) -> list[Any]:
    """The rows of the first jobs of each backlog, as many as there is room for."""
    if not backlogs:
        return []
    usage = _Usage(tx, [backlog.limit for backlog in backlogs])
    wanted = [
        (limit.key, queue, min(room, _MOST_RELEASED))
        for limit, queue in backlogs
        if (room := usage.free_places(limit, queue)) > 0
    ]
    sql = f"SELECT {columns} {_blocked_of_key(tx)} AND queue = %s {CLAIM_ORDER} LIMIT %s {locking}"
    return [row for rows in tx.fetch_each(sql, wanted) for row in rows]


def _backlogs(tx: Vendor, limits: Iterable[Limit]) -> list[_Backlog]:
    """Hop from queue to queue, for all keys at once. Most keys have jobs in one queue only, which takes one round."""
    backlogs, unfinished = [], [_Backlog(limit, "") for limit in limits]
    while unfinished:
        queues = f"SELECT queue {_blocked_of_key(tx)}"
        sql = f"SELECT ({queues} AND queue > %s ORDER BY queue LIMIT 1), ({queues} ORDER BY queue DESC LIMIT 1)"
        found = tx.fetch_each(sql, [(limit.key, queue, limit.key) for limit, queue in unfinished])
        asked, unfinished = unfinished, []
        for backlog, [(following, last)] in zip(asked, found, strict=True):
            if following is not None:
                backlogs.append(_Backlog(backlog.limit, following))
                if following != last:
                    unfinished.append(_Backlog(backlog.limit, following))
    return backlogs


def _next_backlogs(tx: Vendor, after: str) -> tuple[Collection[_Backlog], str | None]:
    """The backlogs of the keys that follow ``after``, and the key to go on from unless these were the last.

    Each window starts at a new key, so that a key with very many jobs costs one window and no more.
    """
    sql = (
        f"SELECT limit_key, limit_size, queue FROM {tx.jobs('limited')} WHERE state = 'blocked' AND limit_key > %s "
        f"ORDER BY limit_key LIMIT {_SWEEP_WINDOW}"
    )
    sizes: dict[tuple[str, str], int] = {}  # by key and queue
    cut_short: list[Limit] = []  # at the end of a window, so they may have jobs in further queues
    while len(cut_short) < _SWEEP_WINDOWS:
        window = tx.fetch(sql, [after])
        for key, size, queue in window:
            sizes.setdefault((key, queue), size)
        if len(window) < _SWEEP_WINDOW:
            break
        after, last_size, _ = window[-1]
        cut_short.append(Limit(after, last_size))
    for limit, queue in _backlogs(tx, cut_short):
        sizes.setdefault((limit.key, queue), limit.size)
    backlogs = [_Backlog(Limit(key, size), queue) for (key, queue), size in sizes.items() if size]
    return backlogs, after if len(cut_short) == _SWEEP_WINDOWS else None


def _blocked_of_key(tx: Vendor) -> str:
    return f"FROM {tx.jobs('limited')} WHERE state = 'blocked' AND limit_key = %s"
