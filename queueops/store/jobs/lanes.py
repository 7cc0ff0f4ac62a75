"""A lane is the ready or the scheduled jobs that share a queue, a priority and a tenant.

One probe of an index finds a lane, however many jobs it has.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from queueops.rules.states import State
from queueops.store.records import JobRow
from queueops.store.vendors.base import LANE_ORDER, Vendor

_INDEXES = {State.READY: "ready", State.SCHEDULED: "due"}
_MOST_PRIORITIES = 201
_WINDOW = 200  # entries of the index that one statement reads, where it cannot hop from one value to the next
_BEYOND = {"ASC": ">", "DESC": "<"}


class Lane(NamedTuple):
    queue: str
    priority: int
    tenant: str


def of(job: JobRow) -> Lane:
    return Lane(job.queue, job.priority, job.tenant)


def priorities(tx: Vendor, state: State, queue: str) -> list[int]:
    """The priorities at which the queue has jobs, the highest first."""
    walk = _Walk(tx, state, {"queue": queue}, "priority")
    return sorted(walk.values(None, _MOST_PRIORITIES), reverse=True)


def some_tenants(tx: Vendor, state: State, queue: str, priority: int, most: int) -> list[str]:
    return _Walk(tx, state, {"queue": queue, "priority": priority}, "tenant").values(None, most)


def all_tenants(
    tx: Vendor, state: State, queue: str, priority: int, *, at_once: int, after: str | None = None
) -> Iterator[str]:
    """Go once round the tenants by name, from the one that follows ``after``. They are read as they are needed."""
    walk = _Walk(tx, state, {"queue": queue, "priority": priority}, "tenant")
    yield from walk.all_values(after, at_once)
    if after is not None:
        yield from itertools.takewhile(lambda name: not walk.is_beyond(name, after), walk.all_values(None, at_once))


def oldest_first(tx: Vendor, queue: str, priority: int, tenants: list[str]) -> list[str]:
    """These tenants, in the order of their first ready jobs."""
    if len(tenants) < 2:
        return tenants
    lane = f"{tx.jobs('ready')} WHERE state = 'ready' AND queue = %s AND priority = %s AND tenant = %s"
    sql = f"SELECT run_after, id, tenant FROM {lane} {LANE_ORDER} LIMIT 1"
    found = tx.fetch_each(sql, [(queue, priority, tenant) for tenant in tenants])
    return [tenant for _, _, tenant in sorted(first for rows in found for first in rows)]


class _Walk:
    """Along the distinct values of the index's column that follows the ``fixed`` ones.

    It goes backwards, because the front of a lane is littered with the entries of jobs that have left it.
    MySQL cannot seek backwards in this index, so there it goes forwards.
    """

    def __init__(self, tx: Vendor, state: State, fixed: Mapping[str, Any], column: str) -> None:
        self._tx = tx
        self._column = column
        self._params = list(fixed.values())
        equal = " AND ".join(f"{name} = %s" for name in fixed)
        self._rows = f"SELECT {column} FROM {tx.jobs(_INDEXES[state])} WHERE state = '{state}' AND {equal}"
        forwards, backwards = ("DESC", "ASC") if column == "priority" else ("ASC", "DESC")
        self._direction = backwards if tx.SEEKS_IN_SUBQUERIES else forwards

    def is_beyond(self, value: str, other: str) -> bool:
        return value > other if self._direction == "ASC" else value < other

    def values(self, start: object, most: int) -> list[Any]:
        """Those beyond ``start``, or from the very first if that is None."""
        return self._by_hops(start, most) if self._tx.SEEKS_IN_SUBQUERIES else self._by_windows(start, most)

    def all_values(self, start: object, at_once: int) -> Iterator[Any]:
        while True:
            found = self.values(start, at_once)
            yield from found
            if len(found) < at_once:
                return
            start = found[-1]

    def _by_hops(self, start: object, most: int) -> list[Any]:
        first, first_params = self._from(start)
        sql = f"""
            WITH RECURSIVE found (value, number) AS (
                SELECT ({first} LIMIT 1), 1 UNION ALL
                SELECT ({self._select("found.value")} LIMIT 1), number + 1
                FROM found WHERE value IS NOT NULL AND number < %s
            )
            SELECT value FROM found WHERE value IS NOT NULL"""
        return [value for (value,) in self._tx.fetch(sql, [*first_params, *self._params, most])]

    def _by_windows(self, start: object, most: int) -> list[Any]:
        """Each window begins at a new value, so one with very many jobs costs one window and no more."""
        found: list[Any] = []
        while len(found) < most:
            sql, params = self._from(start)
            window = [value for (value,) in self._tx.fetch(f"{sql} LIMIT {_WINDOW}", params)]
            found += dict.fromkeys(window)
            if len(window) < _WINDOW:
                break
            start = window[-1]
        return found[:most]

    def _from(self, start: object) -> tuple[str, list[Any]]:
        if start is None:
            return self._select(), self._params
        return self._select("%s"), [*self._params, start]

    def _select(self, beyond: str = "") -> str:
        bound = f"AND {self._column} {_BEYOND[self._direction]} {beyond}" if beyond else ""
        return f"{self._rows} {bound} ORDER BY {self._column} {self._direction}"
