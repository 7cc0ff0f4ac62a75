"""What happened over the last hour, day or week, read from rollups so that the number of jobs does not matter."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from django.db import DatabaseError
from django.db.models import F, QuerySet

from queueops.fields import SECOND, from_micros, to_micros
from queueops.models import Rollup
from queueops.queries.snapshot import Snapshot
from queueops.rules import histograms
from queueops.store import db
from queueops.store.upkeep.rollups import OUTCOMES, add_tallies

FAILED = F("retried") + F("dead") + F("quarantined")  # the attempts of a rollup that count as failures
_FEWEST_RUNS, _ENOUGH_RUNS = 10, 200  # of a task, to tell its usual run time
_LEFT_AFTER = 5  # seconds after which a tally has been left behind, since a worker adds them every second


@dataclass(frozen=True)
class Period:
    label: str
    span: int  # of the rollups that it reads
    bucket: int  # seconds in each bar
    buckets: int

    def starts(self, now: datetime) -> range:
        width = self.bucket * SECOND
        last = to_micros(now) // width * width
        return range(last - (self.buckets - 1) * width, last + 1, width)

    def rollups(self, now: datetime) -> QuerySet[Rollup]:
        return db.rows(Rollup).filter(span=self.span, start__gte=self.starts(now).start)


PERIODS = {
    "1h": Period("1 hour", Rollup.MINUTE, 60, 60),
    "24h": Period("24 hours", Rollup.HOUR, 3600, 24),
    "7d": Period("7 days", Rollup.HOUR, 4 * 3600, 42),
}


@dataclass(frozen=True)
class Percentiles:
    """Seconds, or None where no attempt ended."""

    p50: float | None
    p95: float | None

    @classmethod
    def of(cls, histogram: histograms.Fine) -> "Percentiles":
        return cls(histograms.quantile(histogram, 0.5), histograms.quantile(histogram, 0.95))


@dataclass(frozen=True)
class Durations:
    buckets: list[Percentiles]
    overall: Percentiles


@dataclass(frozen=True)
class Series:
    """Of one task, or of all together. Each list has one value for each bucket, the oldest first."""

    starts: list[datetime]
    outcomes: dict[str, list[int]]
    waits: Durations
    runs: Durations


def catch_up(snapshot: Snapshot) -> None:
    """Add the tallies that no worker is left to add, such as the last second's of one that was killed."""
    with suppress(DatabaseError):  # Whoever may only read sees the figures without them.
        next(add_tallies(older_than=_LEFT_AFTER if snapshot.live_workers else 0), None)


def series(period: Period, now: datetime, task: str = "") -> Series:
    starts = period.starts(now)
    by_bucket = defaultdict(list)
    columns = ("start", *OUTCOMES, "fine_waits", "fine_runs")
    for row in period.rollups(now).filter(task=task).values_list(*columns, named=True):
        by_bucket[(to_micros(row.start) - starts.start) // starts.step].append(row)
    buckets = [by_bucket[n] for n in range(period.buckets)]
    return Series(
        starts=[from_micros(start) for start in starts],
        outcomes={name: [sum(getattr(row, name) for row in bucket) for bucket in buckets] for name in OUTCOMES},
        waits=_durations([[row.fine_waits for row in bucket] for bucket in buckets]),
        runs=_durations([[row.fine_runs for row in bucket] for bucket in buckets]),
    )


def _durations(buckets: list[list[histograms.Fine]]) -> Durations:
    merged = [histograms.merge_fine(*bucket) for bucket in buckets]
    return Durations([Percentiles.of(each) for each in merged], Percentiles.of(histograms.merge_fine(*merged)))


def all_time() -> list[Rollup]:
    """One row for each queue and task."""
    return list(db.rows(Rollup).filter(span=Rollup.EVER).exclude(task="").order_by("queue", "task"))


def usual_run_times(tasks: set[str], now: datetime) -> dict[str, float | None]:
    """The p95 of each task that has run often enough in the last day to speak of "usual", from its latest hours."""
    rows = PERIODS["24h"].rollups(now).filter(task__in=tasks)
    ids = []
    seen: Counter[str] = Counter()
    for row_id, task, completed in rows.order_by("-start").values_list("id", "task", "completed"):
        if seen[task] < _ENOUGH_RUNS:
            ids.append(row_id)
            seen[task] += completed
    hours = defaultdict(list)
    for task, fine in db.rows(Rollup).filter(id__in=ids).values_list("task", "fine_runs"):
        hours[task].append(fine)
    merged = {task: histograms.merge_fine(*runs) for task, runs in hours.items()}
    return {task: Percentiles.of(runs).p95 for task, runs in merged.items() if sum(runs.values()) >= _FEWEST_RUNS}
