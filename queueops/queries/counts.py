"""How many jobs there are. All but ``exact_by_queue`` stop at a cap, and so cost the same at any size."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from django.db.models import Count

from queueops.models import Job
from queueops.queries import groups
from queueops.queries.groups import Group
from queueops.rules.states import State
from queueops.store import db
from queueops.store.vendors.base import Vendor

CAP = 10_000
_AT_ONCE = 200  # counts in one statement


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
    return dict(zip(wanted, found, strict=True))


def by_queue(states: Iterable[State], cap: int = CAP) -> Counter[tuple[State, str]]:
    """Under each state and queue."""
    with db.read() as tx:
        wanted = list({(group.state, group.queue) for group in groups.find(states)})
        conditions = [_Condition(f"state = '{state}' AND queue = %s", [queue]) for state, queue in wanted]
        return Counter(dict(zip(wanted, _count_each(tx, groups.INDEX, conditions, cap), strict=True)))


def exact_by_queue() -> Counter[tuple[State, str]]:
    """Like ``by_queue`` for every state, with no cap. It takes longer as the table grows."""
    found = db.rows(Job).values_list("state", "queue").annotate(Count("id"))
    return Counter({(State(state), queue): count for state, queue, count in found})


def retrying(cap: int = CAP) -> int:
    """The scheduled jobs whose last attempt failed."""
    with db.read() as tx:
        return tx.count("failing", "state = 'scheduled' AND cause IS NOT NULL", [], cap)


def by_cause(state: State, fingerprints: Sequence[str], cap: int = CAP) -> dict[str, int]:
    conditions = [_Condition(f"state = '{State(state)}' AND cause = %s", [cause]) for cause in fingerprints]
    with db.read() as tx:
        return dict(zip(fingerprints, _count_each(tx, "failing", conditions, cap), strict=True))


def by_group(states: Iterable[State], cap: int = CAP, budget: int | None = None) -> list[GroupCount]:
    """With a ``budget``, the groups share that many index entries instead of having ``cap`` each."""
    with db.read() as tx:
        found = groups.find(states)
        if budget is None or not found:
            return _count_groups(tx, found, cap)
        share = _round(budget // len(found))
        counted = _count_groups(tx, found, share)
        # What the small groups left of their shares goes to the large ones.
        small = [each for each in counted if not each.capped]
        large = [each.group for each in counted if each.capped]
        if large and (more := _round((budget - sum(each.count for each in small)) // len(large))) >= 2 * share:
            return small + _count_groups(tx, large, more)
        return counted


def _round(cap: int) -> int:
    """Down to one leading digit, since people will read it as "at least"."""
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


def _count_groups(tx: Vendor, found: Sequence[Group], cap: int) -> list[GroupCount]:
    where = "j.state = {} AND j.queue = {} AND j.task = {} ORDER BY j.changed_at"
    conditions = [_Condition(where.format("%s", "%s", "%s"), [g.state.value, g.queue, g.task]) for g in found]
    if not tx.SEEKS_IN_SUBQUERIES:
        sizes = _count_each(tx, groups.INDEX, conditions, cap)
    else:  # One subquery is planned for all the groups, which on PostgreSQL halves the cost.
        sizes, count = [], _capped(tx, groups.INDEX, where.format("g.s", "g.q", "g.t"), cap)
        for start in range(0, len(conditions), _AT_ONCE):
            batch = conditions[start : start + _AT_ONCE]
            values = ", ".join(f"({n}, %s, %s, %s)" for n in range(len(batch)))
            sql = f"WITH g(n, s, q, t) AS (VALUES {values}) SELECT {count} FROM g ORDER BY n"
            sizes += [size for (size,) in tx.fetch(sql, [param for each in batch for param in each.params])]
    return [GroupCount(group, size, size >= cap) for group, size in zip(found, sizes, strict=True) if size]
