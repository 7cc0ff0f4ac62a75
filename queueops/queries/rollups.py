"""What happened over the last hour, day or week, read from rollups so that the number of jobs does not matter."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from django.db.models import QuerySet

from queueops.fields import SECOND, from_micros, to_micros
from queueops.models import Rollup
from queueops.rules import histograms
from queueops.store import db
from queueops.store.rollups import OUTCOMES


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
    def of(cls, histogram: list[int]) -> "Percentiles":
        return cls(histograms.quantile(histogram, 0.5), histograms.quantile(histogram, 0.95))


@dataclass(frozen=True)
class Durations:
    buckets: list[Percentiles]
    overall: Percentiles


@dataclass(frozen=True)
class Series:
    """Of all queues and tasks together. Each list has one value for each bucket, the oldest first."""

    starts: list[datetime]
    outcomes: dict[str, list[int]]
    waits: Durations
    runs: Durations


def series(period: Period, now: datetime) -> Series:
    starts = period.starts(now)
    by_bucket = defaultdict(list)
    for row in period.rollups(now).filter(queue="", task=""):
        by_bucket[(to_micros(row.start) - starts.start) // starts.step].append(row)
    buckets = [by_bucket[n] for n in range(period.buckets)]
    return Series(
        starts=[from_micros(start) for start in starts],
        outcomes={name: [sum(getattr(row, name) for row in bucket) for bucket in buckets] for name in OUTCOMES},
        waits=_durations([histograms.merge(*(row.waits for row in bucket)) for bucket in buckets]),
        runs=_durations([histograms.merge(*(row.runs for row in bucket)) for bucket in buckets]),
    )


def _durations(by_bucket: list[list[int]]) -> Durations:
    return Durations([Percentiles.of(each) for each in by_bucket], Percentiles.of(histograms.merge(*by_bucket)))


def all_time() -> list[Rollup]:
    """One row for each queue and task."""
    return list(db.rows(Rollup).filter(span=Rollup.EVER).exclude(task="").order_by("queue", "task"))


def usual_run_times(tasks: set[str], now: datetime) -> dict[str, float | None]:
    """The p95 over the last day of each task that has run often enough to speak of "usual"."""
    hours = defaultdict(list)
    for task, runs in PERIODS["24h"].rollups(now).filter(task__in=tasks).values_list("task", "runs"):
        hours[task].append(runs)
    merged = {task: histograms.merge(*runs) for task, runs in hours.items()}
    return {task: Percentiles.of(runs).p95 for task, runs in merged.items() if sum(runs) >= 10}
