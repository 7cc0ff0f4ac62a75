"""Blocked jobs, and what holds each."""

from collections.abc import Collection
from typing import NamedTuple

from queueops.models import Job
from queueops.queries.figures.counts import Size
from queueops.rules.flow import GateName, Hold
from queueops.store import db
from queueops.store.vendors.base import Vendor

MOST_OLDEST = 2_000
_COLUMNS = "id, changed_at, gate, gate_key"


class Blocked(NamedTuple):
    id: int
    since: int  # microseconds
    gate: str
    key: str

    @property
    def hold(self) -> Hold:
        return Hold(self.gate, self.key)

    @property
    def line(self) -> str | None:
        """The job's line, if that is what holds it."""
        return self.key if self.gate == GateName.LINE else None


def oldest() -> list[Blocked]:
    """The jobs that have been blocked for longest, up to ``MOST_OLDEST``."""
    with db.read() as tx:
        sql = f"SELECT {_COLUMNS} FROM {tx.jobs('recent')} WHERE state = 'blocked' ORDER BY changed_at, id"
        return [Blocked(*row) for row in tx.fetch(f"{sql} LIMIT {MOST_OLDEST}")]


def first_of_each(holds: Collection[Hold]) -> list[Blocked]:
    """One job of each hold that has any: the first in the index."""
    with db.read() as tx:
        found = tx.fetch_each(f"SELECT {_COLUMNS} {_of_one_hold(tx)} LIMIT 1", list(holds))
    return [Blocked(*row) for rows in found for row in rows]


def sizes(holds: Collection[Hold], cap: int) -> dict[Hold, Size]:
    with db.read() as tx:
        sql = f"SELECT COUNT(*) FROM (SELECT 1 AS one {_of_one_hold(tx)} LIMIT {cap:d}) capped"
        found = tx.fetch_each(sql, list(holds))
    return {hold: Size(size, size >= cap) for hold, [(size,)] in zip(holds, found, strict=True)}


def jobs(ids: Collection[int]) -> dict[int, Job]:
    """The jobs by id, with their payloads, which are needed to mask a line or a key."""
    return db.rows(Job).defer("result_json", "error", "progress").in_bulk(ids)


def _of_one_hold(tx: Vendor) -> str:
    in_order_of_index = "ORDER BY queue, priority DESC, run_after, id"
    return f"FROM {tx.jobs('gated')} WHERE state = 'blocked' AND gate = %s AND gate_key = %s {in_order_of_index}"
