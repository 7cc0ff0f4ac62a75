"""``max_running``: at most so many jobs with one limit key run at once.

Each queue keeps as many of a key's jobs ready as the key has free places, and the rest blocked. A row with a key but
no size is none of this gate's business.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

from queueops.rules.flow import RATE_HOLD, RATE_HOLDS_END
from queueops.rules.options import Limit
from queueops.rules.states import State
from queueops.store import db
from queueops.store.gates import backlogs
from queueops.store.gates.backlogs import Backlog, Usage
from queueops.store.gates.base import Deployed, DueJob
from queueops.store.records import Change, JobRow
from queueops.store.vendors.base import Vendor

_MOST_RELEASED = 1000  # of one key and queue at a time
_SWEEP_WINDOW, _SWEEP_WINDOWS = 100, 20  # blocked jobs that one statement reads, and such statements in one step


class MaxRunning:
    name = "limit"

    def subject(self, job: DueJob) -> str | None:
        return limit.key if (limit := job.limit) else None

    def hold(self, subject: str) -> str:
        return subject

    def would_hold(self, tx: Vendor, jobs: Sequence[DueJob]) -> list[bool]:
        limits = [limit for job in jobs if (limit := job.limit)]
        usage, held = Usage(tx, {limit.key for limit in limits}), []
        for job, (key, size) in zip(jobs, limits, strict=True):
            held.append(usage.running[key] + usage.ahead(key, job.queue, job.priority) >= size)
            usage.ready[key, job.queue][job.priority] += not held[-1]
        return held

    def refuse(self, tx: Vendor, candidates: Sequence[JobRow]) -> list[bool]:
        limits = [limit for job in candidates if (limit := job.limit)]
        running, refused = Usage(tx, {limit.key for limit in limits}).running, []
        for key, size in limits:
            refused.append(running[key] >= size)
            running[key] += not refused[-1]
        return refused

    def release(self, tx: Vendor, changes: Sequence[Change]) -> list[JobRow]:
        sizes = {limit.key: limit.size for change in changes for limit in _with_new_room(change) if limit}
        return _lock(tx, _free_places(tx, {backlog: sizes[backlog.key] for backlog in backlogs.of(tx, sizes)}))

    def recheck(self, tx: Vendor, subjects: Collection[str], deployed: Deployed) -> list[JobRow]:
        first = backlogs.first_jobs(tx, backlogs.of(tx, subjects))
        free = _free_places(tx, {backlog: job.limit_size for backlog, job in first.items() if job.limit_size})
        for backlog in free:
            free[backlog] += backlogs.STEP_OVER * backlogs.may_hide_others(first[backlog])
        return _lock(tx, free)

    def stranded(self, deployed: Deployed) -> Iterator[list[str]]:
        after: str | None = ""
        while after is not None:
            with db.read() as tx:
                sizes, after = _next_backlogs(tx, after)
                keys = {backlog.key for backlog in _free_places(tx, sizes)}
            yield list(keys)


def _with_new_room(change: Change) -> Sequence[Limit | None]:
    job, values = change.job, change.values
    if "flow_json" in values:  # a deploy or a merge may have changed the job's limit, and the new one may be larger
        before, after = job.limit, change.after.limit
        if before != after:
            return before, after
    if not job.limit_size or job.state not in (State.READY, State.RUNNING):
        return ()
    state = values.get("state")
    held_by_this_limit = state == State.BLOCKED and values.get("limit_key", job.limit_key) == job.limit_key
    return () if state in (None, State.RUNNING) or held_by_this_limit else [job.limit]


def _free_places(tx: Vendor, sizes: Mapping[Backlog, int]) -> dict[Backlog, int]:
    """For those backlogs that have any."""
    if not sizes:
        return {}
    usage = Usage(tx, {backlog.key for backlog in sizes})
    free = {backlog: size - usage.running[backlog.key] - usage.ahead(*backlog) for backlog, size in sizes.items()}
    return {backlog: min(places, _MOST_RELEASED) for backlog, places in free.items() if places > 0}


def _lock(tx: Vendor, counts: Mapping[Backlog, int]) -> list[JobRow]:
    return [job for jobs in backlogs.lock_first(tx, counts).values() for job in jobs] if counts else []


def _next_backlogs(tx: Vendor, after: str) -> tuple[dict[Backlog, int], str | None]:
    """The limit of each backlog whose key follows ``after``, and the key to go on from unless these were the last.

    Each window starts at a new key, so that a key with very many jobs costs one window and no more.
    """
    sql = (
        f"SELECT limit_key, limit_size, queue FROM {tx.jobs('limited')} WHERE state = 'blocked' AND limit_key > %s "
        f"ORDER BY limit_key LIMIT {_SWEEP_WINDOW}"
    )
    sizes: dict[Backlog, int] = {}
    cut_short: dict[str, int] = {}  # at the end of a window, so they may have jobs in further queues
    while len(cut_short) < _SWEEP_WINDOWS:
        window = tx.fetch(sql, [after])
        for key, size, queue in window:
            sizes.setdefault(Backlog(key, queue), size)
        if len(window) < _SWEEP_WINDOW:
            break
        after, last_size, _ = window[-1]
        cut_short[after] = last_size
        if after.startswith(RATE_HOLD):
            after = RATE_HOLDS_END
    for backlog in backlogs.of(tx, [key for key, size in cut_short.items() if size]):
        sizes.setdefault(backlog, cut_short[backlog.key])
    limited = {backlog: size for backlog, size in sizes.items() if size}
    return limited, after if len(cut_short) == _SWEEP_WINDOWS else None
