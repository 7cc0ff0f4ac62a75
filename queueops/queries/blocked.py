"""Blocked jobs, and what holds each. A blocked job's ``limit_key`` names its gate: see ``rules.flow``."""

from collections.abc import Collection
from typing import NamedTuple

from queueops.models import Job
from queueops.queries.counts import Size
from queueops.rules.flow import LINE_HOLD, decode
from queueops.store import db
from queueops.store.gates.backlogs import under_key

MOST_OLDEST = 2_000
COLUMNS = "id, changed_at, limit_key, flow_json"
KEY_ORDER = "ORDER BY queue, priority DESC, run_after, id"  # that of the index, within one key


class Blocked(NamedTuple):
    id: int
    since: int  # microseconds
    key: str
    flow_json: str | None

    @property
    def line(self) -> str | None:
        """Its line, if that is what holds it."""
        return decode(self.flow_json).line if self.key == LINE_HOLD and self.flow_json else None


def oldest() -> list[Blocked]:
    """Those that have been blocked for longest, up to ``MOST_OLDEST``."""
    with db.read() as tx:
        sql = f"SELECT {COLUMNS} FROM {tx.jobs('recent')} WHERE state = 'blocked' ORDER BY changed_at, id"
        return [Blocked(*row) for row in tx.fetch(f"{sql} LIMIT {MOST_OLDEST}")]


def sizes(keys: Collection[str], cap: int) -> dict[str, Size]:
    with db.read() as tx:
        sql = f"SELECT COUNT(*) FROM (SELECT 1 AS one {under_key(tx)} {KEY_ORDER} LIMIT {cap:d}) capped"
        found = tx.fetch_each(sql, [(key,) for key in keys])
    return {key: Size(size, size >= cap) for key, [(size,)] in zip(keys, found, strict=True)}


def jobs(ids: Collection[int]) -> dict[int, Job]:
    """With their payloads, which are needed to mask a line or a key."""
    return db.rows(Job).defer("result_json", "error", "progress").in_bulk(ids)
