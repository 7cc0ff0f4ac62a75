"""How many jobs there are. All but ``exact_by_queue`` stop at a cap, and so cost the same at any size.

Running jobs are read in full, because a prefetched job that waits for a slot counts as ready.
"""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

from django.db.models import Count

from queueops.models import Job
from queueops.queries.figures import groups
from queueops.queries.figures.groups import Group
from queueops.queries.jobs import running
from queueops.rules.states import State
from queueops.store import db
from queueops.store.vendors.base import Vendor

CAP = 10_000
BUDGET = 40_000  # index entries that the groups of one listing share
_AT_ONCE = 200  # counts in one statement

Key = tuple[str, ...]  # values of the columns with which an index begins
K = TypeVar("K")


class Size(NamedTuple):
    number: int
    capped: bool  # there may be more


@dataclass(frozen=True)
class GroupCount:
    group: Group
    count: int  # at most the cap
    capped: bool  # there may be more than count


@dataclass(frozen=True)
class _Condition:
    sql: str
    params: Sequence[str] = ()


def by_state(states: Iterable[State] = State, cap: int = CAP) -> dict[State, int]:
    wanted = list(map(State, states))
    with db.read() as tx:
        found = _count_each(tx, "recent", [_Condition(f"state = '{state}'") for state in wanted], cap)
    sizes = dict(zip(wanted, found, strict=True))
    if sizes.get(State.RUNNING):
        claimed = _claimed(lambda state, job: state)
        sizes[State.RUNNING] = 0
        sizes = {state: min(size + claimed[state], cap) for state, size in sizes.items()}
    return sizes


def by_queue(states: Iterable[State], cap: int = CAP) -> Counter[tuple[State, str]]:
    """How many jobs there are under each state and queue, up to ``cap`` each."""
    states = list(states)
    with db.read() as tx:
        wanted = list({(group.state, group.queue) for group in groups.find(states)})
        conditions = [_Condition(f"state = '{state}' AND queue = %s", [queue]) for state, queue in wanted]
        found = _count_each(tx, groups.INDEX, conditions, cap)
    sizes = _with_prefetched_as_ready(Counter(dict(zip(wanted, found, strict=True))))
    return Counter({(state, queue): min(size, cap) for (state, queue), size in sizes.items() if state in states})


def exact_by_queue() -> Counter[tuple[State, str]]:
    """Like ``by_queue`` for every state, with no cap. It takes longer as the table grows."""
    found = db.rows(Job).values_list("state", "queue").annotate(Count("id"))
    return _with_prefetched_as_ready(Counter({(State(state), queue): count for state, queue, count in found}))


def _with_prefetched_as_ready(sizes: Counter[tuple[State, str]]) -> Counter[tuple[State, str]]:
    others = Counter({(state, queue): size for (state, queue), size in sizes.items() if state != State.RUNNING})
    if len(others) == len(sizes):
        return sizes
    return others + _claimed(lambda state, job: (state, job.queue))


def _claimed(key_of: Callable[[State, running.ClaimedJob], K]) -> Counter[K]:
    """The jobs in the state ``running``, under the state in which they count."""
    claimed = running.read()
    keys = [key_of(State.RUNNING, job) for job in claimed.running]
    keys += [key_of(State.READY, job) for job in claimed.prefetched]
    return Counter(keys)


def retrying(cap: int = CAP) -> int:
    """The scheduled jobs whose last attempt failed."""
    with db.read() as tx:
        return tx.count("failing", "state = 'scheduled' AND cause IS NOT NULL", [], cap)


def by_cause(state: State, fingerprints: Sequence[str]) -> dict[str, Size]:
    keys: list[Key] = [(State(state).value, cause) for cause in fingerprints]
    with db.read() as tx:
        sizes = _within(BUDGET // 2, keys, functools.partial(_sizes, tx, "failing", ("state", "cause")))
    return {cause: size for (_, cause), size in sizes.items()}


def by_group(states: Iterable[State], cap: int = CAP, budget: int | None = None, task: str = "") -> list[GroupCount]:
    """How many jobs each group has.

    With a ``budget``, the groups share that many index entries instead of having ``cap`` each.
    """
    states = list(states)
    with db.read() as tx:
        wanted = groups.find(states, task)
        found: dict[Key, Group] = {(group.state.value, group.queue, group.task): group for group in wanted}
        count = functools.partial(_sizes, tx, groups.INDEX, ("state", "queue", "task"))
        sizes = count(list(found), cap) if budget is None else _within(budget, list(found), count)
    running_groups = {key: group for key, group in found.items() if group.state == State.RUNNING}
    if running_groups:
        claimed = _claimed(lambda state, job: (state.value, job.queue, job.task))
        for key, group in running_groups.items():
            sizes[key] = Size(claimed[group.state.value, group.queue, group.task], capped=False)
            ready = (State.READY.value, group.queue, group.task)
            size = sizes.get(ready, Size(0, capped=False))
            if State.READY in states and not size.capped:
                found.setdefault(ready, replace(group, state=State.READY))
                sizes[ready] = size._replace(number=size.number + claimed[ready])
    return [GroupCount(found[key], size.number, size.capped) for key, size in sizes.items() if size.number]


def _within(budget: int, keys: list[Key], count: Callable[[list[Key], int], dict[Key, Size]]) -> dict[Key, Size]:
    """Count each key up to an equal share of the budget."""
    if not keys:
        return {}
    share = _round(budget // len(keys))
    sizes = count(keys, share)
    # What the small ones left of their shares goes to the large ones.
    large = [key for key, size in sizes.items() if size.capped]
    if not large:
        return sizes
    left = budget - sum(size.number for size in sizes.values() if not size.capped)
    larger_share = _round(left // len(large))
    if larger_share >= 2 * share:
        sizes |= count(large, larger_share)
    return sizes


def _round(cap: int) -> int:
    """Round down to one leading digit, since people will read it as "at least"."""
    digits = str(max(cap, 100))
    return int(digits[0].ljust(len(digits), "0"))


def _capped(tx: Vendor, index: str, where: str, cap: int) -> str:
    return f"(SELECT COUNT(*) FROM (SELECT 1 FROM {tx.jobs(index)} WHERE {where} LIMIT {cap:d}) capped)"


def _count_each(tx: Vendor, index: str, conditions: Sequence[_Condition], cap: int) -> list[int]:
    found: list[int] = []
    for start in range(0, len(conditions), _AT_ONCE):
        batch = conditions[start : start + _AT_ONCE]
        columns = ", ".join(_capped(tx, index, condition.sql, cap) for condition in batch)
        [row] = tx.fetch(f"SELECT {columns}", [param for condition in batch for param in condition.params])
        found += map(int, row)
    return found


def _sizes(tx: Vendor, index: str, columns: Sequence[str], keys: list[Key], cap: int) -> dict[Key, Size]:
    """For each key, the jobs that have its values in the columns with which the index begins."""
    where = " AND ".join(f"j.{column} = %s" for column in columns) + " ORDER BY j.changed_at"
    if tx.SEEKS_IN_SUBQUERIES:
        found = _count_in_one_subquery(tx, index, where, columns, keys, cap)
    else:
        found = _count_each(tx, index, [_Condition(where, key) for key in keys], cap)
    return {key: Size(number, number >= cap) for key, number in zip(keys, found, strict=True)}


def _count_in_one_subquery(
    tx: Vendor, index: str, where: str, columns: Sequence[str], keys: list[Key], cap: int
) -> list[int]:
    """A count for each key. One subquery is planned for all the keys, which on PostgreSQL halves the cost."""
    wanted_columns = tuple(f"wanted.{column}" for column in columns)
    count = _capped(tx, index, where % wanted_columns, cap)
    placeholders = ", ".join("%s" for _ in columns)
    found = []
    for start in range(0, len(keys), _AT_ONCE):
        batch = keys[start : start + _AT_ONCE]
        values = ", ".join(f"({n}, {placeholders})" for n in range(len(batch)))
        sql = f"WITH wanted(n, {', '.join(columns)}) AS (VALUES {values}) SELECT {count} FROM wanted ORDER BY n"
        params = [value for key in batch for value in key]
        found += [number for (number,) in tx.fetch(sql, params)]
    return found
