"""The jobs that are running now, and how their leases stand."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from django.db.models import QuerySet

from queueops.fields import SECOND, to_micros
from queueops.models import Job
from queueops.queries.clock import seconds_between
from queueops.queries.figures import rollups
from queueops.queries.jobs import iterations, running
from queueops.queries.snapshot import Snapshot
from queueops.queries.workers import JudgedWorker
from queueops.rules.states import Reason, State
from queueops.store import db

SLOW_FACTOR = 3  # times the task's p95
SLOW_AFTER = 10  # seconds; nothing shorter is worth a warning


@dataclass(frozen=True)
class Lease:
    job: Job
    owner: JudgedWorker | None
    now: datetime
    usual_run_time: float | None
    is_advancing: bool  # through the chunks of an iterate, however long it has run

    @property
    def seconds_left(self) -> float:
        return seconds_between(self.now, self.job.lease_expires_at or self.now)

    @property
    def expired(self) -> bool:
        return self.seconds_left <= 0

    @property
    def percent_left(self) -> int:
        """What is left of a whole lease, whose length is the owner's setting and may differ from this process's."""
        whole = seconds_between(self.owner.worker.heartbeat_at, self.owner.worker.expires_at) if self.owner else 0
        return round(100 * max(self.seconds_left, 0) / max(whole, self.seconds_left, 1))

    @property
    def running_for(self) -> float:
        return seconds_between(self.job.changed_at, self.now)

    @property
    def is_slow(self) -> bool:
        if self.job.reason == Reason.PREFETCHED:  # It may not have started.
            return False
        if self.is_advancing:
            return False
        usual = self.usual_run_time
        return usual is not None and self.running_for >= max(usual * SLOW_FACTOR, SLOW_AFTER)


def of(jobs: list[Job], snapshot: Snapshot) -> list[Lease]:
    lengthy = [job for job in jobs if seconds_between(job.changed_at, snapshot.now) >= SLOW_AFTER]
    usual = rollups.usual_run_times({job.task for job in lengthy}, snapshot.now)
    advancing = iterations.advancing([job.id for job in lengthy], snapshot.now)
    return [
        Lease(
            job=job,
            owner=snapshot.worker(job.worker),
            now=snapshot.now,
            usual_run_time=usual.get(job.task),
            is_advancing=job.id in advancing,
        )
        for job in jobs
    ]


def most_urgent(now: datetime, most: int) -> list[int]:
    """The ids of running jobs: first those whose lease has expired, then those that have run longest."""
    with db.read():
        ids = list(_expired(now).order_by("changed_at", "id").values_list("id", flat=True)[:most])
    ids += [job.id for job in running.read().running]
    return list(dict.fromkeys(ids))[:most]


def expired_by_queue(now: datetime, for_seconds: float = 0) -> Counter[str]:
    """How many running jobs have a lease that ran out at least that long ago."""
    with db.read():
        return Counter(_expired(now, for_seconds).values_list("queue", flat=True))


def _expired(now: datetime, for_seconds: float = 0) -> QuerySet[Job]:
    return db.rows(Job).filter(state=State.RUNNING, lease_expires_at__lte=to_micros(now) - round(for_seconds * SECOND))
