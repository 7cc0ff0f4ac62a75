"""Counts and durations of ended attempts, by minute, by hour and for all time. Charts and metrics read these."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from queueops.fields import SECOND
from queueops.models import Rollup
from queueops.rules import histograms
from queueops.rules.endings import Ending
from queueops.rules.states import WAITING, State
from queueops.store import db
from queueops.store.records import Settled
from queueops.store.vendors.base import Vendor

OUTCOMES = ("completed", "retried", "snoozed", "dead", "quarantined", "cancelled")
KEEP = {Rollup.MINUTE: 3 * 3600, Rollup.HOUR: 8 * 86400}  # seconds
_GIVEN_BACK = (Ending.UNSTARTED, Ending.BYSTANDER, Ending.UNKNOWN_TASK)  # These are no attempts, and no failures.
LOCK = 1_000_000  # above the locks of limits, and always taken after them


@dataclass
class _Group:
    outcomes: Counter[str] = field(default_factory=Counter)
    waits: list[float] = field(default_factory=list)
    runs: list[float] = field(default_factory=list)


class Tally:
    """Attempts that have not been added yet. Workers add about once a second, so they never queue for these rows."""

    def __init__(self) -> None:
        self.groups: defaultdict[tuple[str, str], _Group] = defaultdict(_Group)

    def add(self, queue: str, task: str, state: State) -> None:
        self.groups[queue, task].outcomes["retried" if state in WAITING else state] += 1

    def merge(self, other: "Tally") -> None:
        for names, theirs in other.groups.items():
            group = self.groups[names]
            group.outcomes += theirs.outcomes
            group.waits += theirs.waits
            group.runs += theirs.runs

    def add_settled(self, settled: Iterable[Settled]) -> None:
        for report, state in settled:
            if state and not (state in WAITING and report.outcome.ending in _GIVEN_BACK):
                group = self.groups[report.claim.queue, report.claim.task]
                again = "snoozed" if report.outcome.ending is Ending.SNOOZED else "retried"
                group.outcomes[again if state in WAITING else state] += 1
                group.waits.append(report.claim.waited)
                group.runs.append(report.seconds)


def add(tx: Vendor, tally: Tally) -> None:
    if not tally.groups:
        return
    tx.lock([LOCK])
    starts = {span: tx.now - tx.now % (span * SECOND) for span in KEEP} | {Rollup.EVER: 0}
    rows = _rows(tx, starts, [*tally.groups, ("", "")])
    for names, group in tally.groups.items():
        waits, runs = histograms.of(group.waits), histograms.of(group.runs)
        for span, start in starts.items():
            for queue, task in (names, ("", "")):
                if (span, queue, task) not in rows:
                    rows[span, queue, task] = Rollup(span=span, start=start, queue=queue, task=task)
                row = rows[span, queue, task]
                for outcome, count in group.outcomes.items():
                    setattr(row, outcome, getattr(row, outcome) + count)
                row.wait_seconds += sum(group.waits)
                row.run_seconds += sum(group.runs)
                row.waits, row.runs = histograms.merge(row.waits, waits), histograms.merge(row.runs, runs)
    targeted = tx.connection.features.supports_update_conflicts_with_target
    db.rows(Rollup).bulk_create(
        rows.values(),
        batch_size=500,
        update_conflicts=True,
        update_fields=[*OUTCOMES, "wait_seconds", "run_seconds", "waits", "runs"],
        unique_fields=["span", "start", "queue", "task"] if targeted else None,
    )


def _rows(tx: Vendor, starts: dict[int, int], names: list[tuple[str, str]]) -> dict[tuple[int, str, str], Rollup]:
    """The rows of these queues and tasks, however many others there are. They come without an id."""
    # With ranges and this order, no planner takes the index by task, which leads through every queue.
    exactly = "queue BETWEEN %s AND %s AND task BETWEEN %s AND %s ORDER BY queue"
    sql = f"SELECT id FROM queueops_rollup WHERE span = %s AND start = %s AND {exactly}"
    wanted = [(span, start, queue, queue, task, task) for span, start in starts.items() for queue, task in names]
    rows = db.rows(Rollup).in_bulk([row_id for found in tx.fetch_each(sql, wanted) for (row_id,) in found]).values()
    for row in rows:
        row.pk = None
    return {(row.span, row.queue, row.task): row for row in rows}


def add_now(tally: Tally) -> None:
    if tally.groups:
        db.write(add)(tally)
