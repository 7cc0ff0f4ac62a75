"""Counts and durations of ended attempts, by minute, by hour and for all time. Charts and metrics read these.

Workers must not queue for the rollups' few rows, and a killed worker must lose no count. So the transaction that ends
attempts only appends a tally of them, and ``add_tallies`` moves the tallies into the rollups a moment later.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from django.db import DatabaseError

from queueops.fields import SECOND
from queueops.models import Rollup
from queueops.rules import histograms
from queueops.rules.failures.endings import NO_FAILURE, Ending
from queueops.rules.states import WAITING, State
from queueops.store import db
from queueops.store.vendors.base import Columns, Vendor

OUTCOMES = ("completed", "retried", "snoozed", "dead", "quarantined", "cancelled")
KEEP = {Rollup.MINUTE: 3 * 3600, Rollup.HOUR: 8 * 86400}  # seconds
LOCK = 1_000_000  # above the locks of limits, and always taken after them
AT_ONCE = 1_000
_SUMMED = [*OUTCOMES, "untimed", "wait_seconds", "run_seconds", "waits", "runs", "fine_waits", "fine_runs"]


class Counted(NamedTuple):
    """One attempt in a tally. Recovery does not know the times of an attempt that it ends."""

    queue: str
    task: str
    outcome: str
    waited: float | None
    ran: float | None


class _Place(NamedTuple):
    span: int
    start: int
    queue: str
    task: str


class _Tally(NamedTuple):
    id: int
    at: int
    attempts: str  # JSON: a list of Counted


class _Minute(NamedTuple):
    """One minute of one task in one queue."""

    start: int
    queue: str
    task: str


@dataclass
class _Sum:
    outcomes: Counter[str] = field(default_factory=Counter)
    waits: list[float] = field(default_factory=list)
    runs: list[float] = field(default_factory=list)


def outcome_of(ending: Ending, state: State) -> str | None:
    """Under which of the ``OUTCOMES`` an attempt counts, if it does."""
    if state not in WAITING:
        return state
    if ending in NO_FAILURE:
        return None
    return "snoozed" if ending is Ending.SNOOZED else "retried"


def tally_of(now: int, attempts: Sequence[Counted]) -> Columns:
    return {"at": [now], "attempts": [json.dumps(attempts)]}


def add_tallies(older_than: float = 0) -> Iterator[None]:
    """Move the tallies into the rollups, and yield after each short transaction.

    No lock is taken unless some tally has waited for ``older_than`` seconds.
    """
    while _has_waited(older_than):
        added = _add_some()
        yield None
        if added < AT_ONCE:
            return


def _has_waited(seconds: float) -> bool:
    tx = db.vendor()
    first = tx.fetch(f"SELECT {tx.CLOCK} - at FROM queueops_tally ORDER BY id LIMIT 1")
    if not first:
        return False
    [(age,)] = first
    return not seconds or age >= seconds * SECOND


@db.write
def _add_some(tx: Vendor) -> int:
    """Move the oldest tallies into the rollups, and return how many there were."""
    tx.lock([LOCK])
    tallies = _take_tallies(tx)
    if not tallies:
        return 0
    by_minute = _sum_by_minute(tallies)
    places: set[_Place] = set()
    for minute in by_minute:
        places.update(_places(minute))
    rows = _rows(tx, places)
    for minute, total in by_minute.items():
        _add(total, [rows[place] for place in _places(minute)])
    targeted = tx.connection.features.supports_update_conflicts_with_target
    db.rows(Rollup).bulk_create(
        rows.values(),
        batch_size=500,
        update_conflicts=True,
        update_fields=_SUMMED,
        unique_fields=_Place._fields if targeted else None,
    )
    return len(tallies)


def _take_tallies(tx: Vendor) -> list[_Tally]:
    """Delete the oldest tallies, and return them."""
    rows = tx.fetch("SELECT id, at, attempts FROM queueops_tally ORDER BY id LIMIT %s", [AT_ONCE])
    tallies = [_Tally._make(row) for row in rows]
    if not tallies:
        return []
    deleted = tx.execute(f"DELETE FROM queueops_tally WHERE id {tx.IN_IDS}", [tx.ids(tally.id for tally in tallies)])
    if deleted != len(tallies):
        raise DatabaseError("Another transaction has added these tallies to the rollups.")
    return tallies


def _sum_by_minute(tallies: Sequence[_Tally]) -> dict[_Minute, _Sum]:
    by_minute: defaultdict[_Minute, _Sum] = defaultdict(_Sum)
    for tally in tallies:
        start = _start(Rollup.MINUTE, tally.at)
        for queue, task, outcome, waited, ran in json.loads(tally.attempts):
            total = by_minute[_Minute(start, queue, task)]
            total.outcomes[outcome] += 1
            if ran is not None:
                total.waits.append(waited)
                total.runs.append(ran)
    return by_minute


def _start(span: int, at: int) -> int:
    return 0 if span == Rollup.EVER else at - at % (span * SECOND)


def _places(minute: _Minute) -> list[_Place]:
    """The rows that an attempt counts in: for each span, the row of its queue and task, and the row of all."""
    places = []
    for span in (*KEEP, Rollup.EVER):
        start = _start(span, minute.start)
        places.append(_Place(span, start, minute.queue, minute.task))
        places.append(_Place(span, start, queue="", task=""))
    return places


def _rows(tx: Vendor, places: set[_Place]) -> dict[_Place, Rollup]:
    """The row of each place, stored or new, however many others there are. The rows come without an id."""
    # With ranges and this order, no planner takes the index by task, which leads through every queue.
    exactly = "queue BETWEEN %s AND %s AND task BETWEEN %s AND %s ORDER BY queue"
    sql = f"SELECT id FROM queueops_rollup WHERE span = %s AND start = %s AND {exactly}"
    wanted = [(span, start, queue, queue, task, task) for span, start, queue, task in places]
    ids = {}
    for place, found in zip(places, tx.fetch_each(sql, wanted), strict=True):
        if found:
            (row_id,) = found[0]
            ids[place] = row_id
    stored = db.rows(Rollup).in_bulk(ids.values())
    for row in stored.values():
        row.pk = None
    return {place: stored[ids[place]] if place in ids else Rollup(**place._asdict()) for place in places}


def _add(total: _Sum, rows: list[Rollup]) -> None:
    waits = histograms.of(total.waits)
    runs = histograms.of(total.runs)
    fine_waits = histograms.fine_of(total.waits)
    fine_runs = histograms.fine_of(total.runs)
    for row in rows:
        for outcome, count in total.outcomes.items():
            setattr(row, outcome, getattr(row, outcome) + count)
        row.untimed += total.outcomes.total() - len(total.runs)
        row.wait_seconds += sum(total.waits)
        row.run_seconds += sum(total.runs)
        if row.span != Rollup.EVER:
            row.fine_waits = histograms.merge_fine(row.fine_waits, fine_waits)
            row.fine_runs = histograms.merge_fine(row.fine_runs, fine_runs)
        row.waits = histograms.merge(row.waits, waits)
        row.runs = histograms.merge(row.runs, runs)
