"""Counts that cost the same however many jobs there are: they hop along an index and stop at a cap."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from queueops.fields import from_micros
from queueops.rules.states import State
from queueops.store import db
from queueops.store.vendors.base import Vendor

CAP = 10_000
_AT_ONCE = 200  # counts in one statement


@dataclass(frozen=True)
class Group:
    """The jobs that share a state, a queue and a task."""

    state: State
    queue: str
    task: str
    count: int  # at most the cap
    since: datetime  # when the one that has been in this state longest entered it
    capped: bool  # there may be more than count


def by_state(states: Iterable[State] = State, cap: int = CAP) -> dict[State, int]:
    with db.read() as tx:
        return {state: tx.count("recent", f"state = '{State(state)}'", [], cap) for state in states}


def names(states: Iterable[State] = State) -> list[tuple[State, str, str]]:
    """Each state, queue and task that has a job."""
    with db.read() as tx:
        return [(state, queue, task) for state in map(State, states) for queue, task, _ in _hop(tx, state)]


def groups(states: Iterable[State], cap: int = CAP, budget: int | None = None) -> list[Group]:
    """With a ``budget``, the groups share that many index entries instead of having ``cap`` each."""
    with db.read() as tx:
        found = [(state, *first) for state in map(State, states) for first in _hop(tx, state)]
        if budget is None or not found:
            return _counted(tx, found, cap)
        share = _round(budget // len(found))
        counted = _counted(tx, found, share)
        # What the small groups left of their shares goes to the large ones.
        small = [group for group in counted if not group.capped]
        large = [first for first, group in zip(found, counted, strict=True) if group.capped]
        if large and (more := _round((budget - sum(group.count for group in small)) // len(large))) >= 2 * share:
            return small + _counted(tx, large, more)
        return counted


def _round(cap: int) -> int:
    """Down to one leading digit, since people will read it as "at least"."""
    digits = str(max(cap, 100))
    return int(digits[0].ljust(len(digits), "0"))


def _counted(tx: Vendor, found: Sequence[tuple[State, str, str, int]], cap: int) -> list[Group]:
    def count(state: str, queue: str, task: str) -> str:
        where = f"j.state = {state} AND j.queue = {queue} AND j.task = {task} ORDER BY j.changed_at LIMIT {cap:d}"
        return f"SELECT COUNT(*) FROM (SELECT 1 FROM {tx.jobs('census')} WHERE {where}) capped"

    counts: list[int] = []
    for start in range(0, len(found), _AT_ONCE):
        batch = found[start : start + _AT_ONCE]
        names = [str(name) for first in batch for name in first[:3]]
        if not tx.SEEKS_IN_SUBQUERIES:
            counts += tx.fetch("SELECT " + ", ".join([f"({count('%s', '%s', '%s')})"] * len(batch)), names)[0]
        else:  # Planned once for all, which on PostgreSQL is half of the cost.
            wanted = f"WITH g(n, s, q, t) AS (VALUES {', '.join(f'({n}, %s, %s, %s)' for n in range(len(batch)))})"
            counts += [
                row[0] for row in tx.fetch(f"{wanted} SELECT ({count('g.s', 'g.q', 'g.t')}) FROM g ORDER BY n", names)
            ]
    return [
        Group(state, queue, task, count, from_micros(since), count >= cap)
        for (state, queue, task, since), count in zip(found, counts, strict=True)
        if count
    ]


def _hop(tx: Vendor, state: State) -> list[tuple[str, str, int]]:
    """The queue, task and ``changed_at`` of the first job of each group, at one probe of the index each."""

    def first(columns: str, where: str, order: str = "j.queue, j.task, j.changed_at") -> str:
        return f"SELECT {columns} FROM {tx.jobs('census')} WHERE j.state = '{state}' {where} ORDER BY {order} LIMIT 1"

    if not tx.SEEKS_IN_SUBQUERIES:
        found = []
        next_task = first("queue, task, changed_at", "AND queue = %s AND task > %s", "task, changed_at")
        for queue in tx.distinct("census", state, "queue"):
            task = ""
            while rows := tx.fetch(next_task, [queue, task]):
                found.append(rows[0])
                task = rows[0][1]
        return found
    next_task = first("j.id", "AND j.queue = here.queue AND j.task > here.task", "j.task, j.changed_at")
    next_queue = first("j.id", "AND j.queue > here.queue")
    hops = "FROM hops JOIN queueops_job here ON here.id = hops.id"
    return sorted(
        tx.fetch(
            f"WITH RECURSIVE hops(id) AS (SELECT ({first('j.id', '')}) "
            f"UNION ALL SELECT COALESCE(({next_task}), ({next_queue})) {hops}) SELECT queue, task, changed_at {hops}"
        )
    )
