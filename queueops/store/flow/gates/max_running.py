"""``max_running``: at most so many jobs with one limit key run at once.

Each queue keeps as many of a key's jobs ready as the key has free places, and the rest blocked.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

from queueops.rules.flow import GateName, decode
from queueops.rules.options import Limit
from queueops.rules.states import State
from queueops.store import db
from queueops.store.flow.gates import backlogs
from queueops.store.flow.gates.backlogs import Backlog, Usage
from queueops.store.flow.gates.base import Deployed, DueJob
from queueops.store.records import Change, JobRow
from queueops.store.vendors.base import Vendor

_GATE = GateName.LIMIT
_MOST_RELEASED = 1000  # of one key and queue at a time
_SWEEP_WINDOW = 100  # blocked jobs that one statement of the sweep reads
_SWEEP_WINDOWS = 20  # such statements in one step


class MaxRunning:
    name = _GATE

    def key_of(self, job: DueJob) -> str | None:
        limit = job.limit
        return limit.key if limit else None

    def would_hold(self, tx: Vendor, jobs: Sequence[DueJob]) -> list[bool]:
        limits = _limits_of(jobs)
        usage = Usage(tx, _GATE, {limit.key for limit in limits})
        answers = []
        for job, limit in zip(jobs, limits, strict=True):
            backlog = Backlog(limit.key, job.queue)
            is_full = usage.running[limit.key] + usage.ahead(backlog, job.priority) >= limit.size
            if not is_full:
                usage.ready[backlog][job.priority] += 1
            answers.append(is_full)
        return answers

    def refuse(self, tx: Vendor, candidates: Sequence[JobRow]) -> list[bool]:
        limits = _limits_of(candidates)
        running = Usage(tx, _GATE, {limit.key for limit in limits}).running
        answers = []
        for limit in limits:
            is_full = running[limit.key] >= limit.size
            if not is_full:
                running[limit.key] += 1
            answers.append(is_full)
        return answers

    def release(self, tx: Vendor, changes: Sequence[Change]) -> list[JobRow]:
        sizes = {}
        for change in changes:
            for limit in _with_new_room(change):
                if limit:
                    sizes[limit.key] = limit.size
        held = backlogs.of(tx, _GATE, sizes)
        return _lock(tx, _free_places(tx, {backlog: sizes[backlog.key] for backlog in held}))

    def recheck(self, tx: Vendor, keys: Collection[str], deployed: Deployed) -> list[JobRow]:
        first = backlogs.first_jobs(tx, _GATE, backlogs.of(tx, _GATE, keys))
        free = _free_places(tx, {backlog: job.limit.size for backlog, job in first.items() if job.limit})
        for backlog in free:
            if backlogs.may_hide_others(first[backlog]):
                free[backlog] += backlogs.STEP_OVER
        return _lock(tx, free)

    def stranded(self, deployed: Deployed) -> Iterator[list[str]]:
        """A new job that is blocked here sets no timer, which keeps enqueues fast. So each round reads every key."""
        after: str | None = ""
        while after is not None:
            with db.read() as tx:
                sizes, after = _next_backlogs(tx, after)
                keys = {backlog.key for backlog in _free_places(tx, sizes)}
            yield list(keys)


def _limits_of(jobs: Sequence[DueJob]) -> list[Limit]:
    return list(filter(None, (job.limit for job in jobs)))


def _with_new_room(change: Change) -> Sequence[Limit | None]:
    """The limits under which this change may have freed a place."""
    job = change.job
    values = change.values
    if "flow_json" in values and change.after.limit != job.limit:  # after a deploy or a merge; it may be larger
        return job.limit, change.after.limit
    had_a_place = job.gate == _GATE and job.state in (State.READY, State.RUNNING)
    state = values.get("state")
    if not had_a_place or state in (None, State.RUNNING):
        return ()
    if state == State.BLOCKED and values.get("gate", job.gate) == _GATE:  # The limit has refused the job: it is full.
        return ()
    return [job.limit]


def _free_places(tx: Vendor, sizes: Mapping[Backlog, int]) -> dict[Backlog, int]:
    """How many jobs may be released from each backlog that has free places."""
    if not sizes:
        return {}
    usage = Usage(tx, _GATE, {backlog.key for backlog in sizes})
    free = {backlog: size - usage.running[backlog.key] - usage.ahead(backlog) for backlog, size in sizes.items()}
    return {backlog: min(places, _MOST_RELEASED) for backlog, places in free.items() if places > 0}


def _lock(tx: Vendor, counts: Mapping[Backlog, int]) -> list[JobRow]:
    return [job for jobs in backlogs.lock_first(tx, _GATE, counts).values() for job in jobs]


def _next_backlogs(tx: Vendor, after: str) -> tuple[dict[Backlog, int], str | None]:
    """The limit of each backlog whose key follows ``after``, and the key to go on from unless these were the last.

    Each window starts at a new key, so that a key with very many jobs costs one window and no more.
    """
    sql = (
        f"SELECT gate_key, queue, flow_json FROM {tx.jobs('gated')} "
        f"WHERE state = 'blocked' AND gate = '{_GATE}' AND gate_key > %s ORDER BY gate_key LIMIT {_SWEEP_WINDOW}"
    )
    sizes: dict[Backlog, int] = {}
    cut_short: dict[str, int] = {}  # keys at the end of a window, which may have jobs in further queues
    while len(cut_short) < _SWEEP_WINDOWS:
        window = tx.fetch(sql, [after])
        for key, queue, flow_json in window:
            sizes.setdefault(Backlog(key, queue), _size_in(flow_json))
        if len(window) < _SWEEP_WINDOW:
            break
        after, _, flow_json = window[-1]
        cut_short[after] = _size_in(flow_json)
    for backlog in backlogs.of(tx, _GATE, cut_short):
        sizes.setdefault(backlog, cut_short[backlog.key])
    go_on_from = after if len(cut_short) == _SWEEP_WINDOWS else None
    return sizes, go_on_from


def _size_in(flow_json: str) -> int:
    limit = decode(flow_json).limit
    return limit.size if limit else 0
