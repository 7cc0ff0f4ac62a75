"""Workers that are in trouble or gone, and the leases that they leave."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from queueops.display import words
from queueops.display.workers import start_error, worker_tone
from queueops.models import Audit
from queueops.problems.base import Description, Problem, Survey
from queueops.queries import workers
from queueops.queries.clock import seconds_between
from queueops.queries.jobs import leases
from queueops.queries.workers import JudgedWorker, Status
from queueops.rules.failures.liveness import Verdict

LOST_FOR = timedelta(minutes=15)  # how long a worker's death stays on the list
_FOUND_WITHIN = 2  # seconds from a worker's start, in which it finds the dead


@dataclass(frozen=True)
class ExpiredLeases(Problem):
    kind = "expired_leases"
    icon = "leases"
    wavers = True

    count: int

    @classmethod
    def find(cls, survey: Survey) -> Iterator[Self]:
        if count := leases.expired_by_queue(survey.now).total():
            yield cls(count, tone="bad")

    def describe(self, now: datetime) -> Description:
        detail = "Their owners stopped renewing them. Any running worker takes the jobs back within a second."
        return Description(words.counted(self.count, "expired lease"), detail, "leases/", "Leases")


@dataclass(frozen=True)
class TroubledWorker(Problem):
    """Its subject is the worker's id."""

    kind = "troubled_worker"
    icon = "workers"

    judged: JudgedWorker

    @classmethod
    def find(cls, survey: Survey) -> Iterator[Self]:
        for judged in filter(cls._applies_to, survey.snapshot.workers):
            is_quiet = judged.status in (Status.LATE, Status.SILENT, Status.DEAD)
            since = judged.worker.heartbeat_at if is_quiet else None
            tone = worker_tone(judged) if judged.in_trouble else "warn"
            yield cls(judged, subject=judged.worker.id, since=since, tone=tone)

    @staticmethod
    def _applies_to(judged: JudgedWorker) -> bool:
        return bool(judged.worker.start_error) or (judged.in_trouble and judged.status is not Status.LATE)

    def describe(self, now: datetime) -> Description:
        judged = self.judged
        name, error = f"Worker {words.worker_name(judged.worker.id)}", start_error(judged)
        if not judged.in_trouble:
            title = f"{name} cannot start another executor"
            return Description(title, "Jobs that run alone must wait.", "workers/", "Workers", error)
        if judged.status is Status.BROKEN:
            return Description(f"{name} is broken", "It takes no jobs.", "workers/", "Workers", error)
        detail = f"Last heartbeat {words.ago(judged.worker.heartbeat_at, now)}"
        if judged.status is Status.SILENT and judged.finding.verdict is Verdict.ALIVE:
            detail += ", although its process exists. It looks frozen, or cut off from the database."
        else:
            detail += f"; {judged.finding.evidence}."
        return Description(f"{name} is {judged.status}", detail, "workers/", "Workers")

    @classmethod
    def unmended(cls, survey: Survey, subjects: Collection[str]) -> Collection[str]:
        """A worker that has died is not mended until another has started."""
        lost = workers.lost(survey.now - LOST_FOR)
        return [entry.target for entry in lost if not _has_successor(survey, entry)]


@dataclass(frozen=True)
class LateWorker(TroubledWorker):
    alerts = False

    @staticmethod
    def _applies_to(judged: JudgedWorker) -> bool:
        return judged.status is Status.LATE and not judged.worker.start_error


@dataclass(frozen=True)
class LostWorkers(Problem):
    kind = "lost_workers"
    icon = "workers"
    clears = False

    last: Audit
    count: int
    is_replaced: bool

    @classmethod
    def find(cls, survey: Survey) -> Iterator[Self]:
        if lost := workers.lost(survey.now - LOST_FOR):
            is_replaced = _has_successor(survey, lost[0])
            tone = "neutral" if is_replaced else "warn"
            yield cls(lost[0], len(lost), is_replaced, since=lost[-1].at, latest=lost[0].at, tone=tone)

    def describe(self, now: datetime) -> Description:
        title = f"{words.counted(self.count, 'worker', self.count >= workers.MOST_LOST)} died or vanished"
        detail = (
            f"{words.ago(self.last.at, now).capitalize()}: {self.last.note}. Any jobs that it held were taken back."
        )
        if self.is_replaced:
            detail += " Another worker has started."
        left = LOST_FOR.total_seconds() - seconds_between(self.last.at, now)
        return Description(title, f"{detail} This notice goes in {words.span(left)}.", "workers/#lost", "Workers")


def _has_successor(survey: Survey, death: Audit) -> bool:
    """The worker that finds a death has often just started in the dead one's place."""
    starts = (worker.started_at for worker in survey.snapshot.live_workers)
    return any(seconds_between(death.at, start) > -_FOUND_WITHIN for start in starts)
