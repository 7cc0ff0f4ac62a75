"""The registered workers, each judged by its heartbeat and by what this machine can see of its process."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum, auto

from queueops.identity import judge
from queueops.models import Audit, Worker
from queueops.queries.clock import seconds_between
from queueops.rules.failures.liveness import Finding, Verdict, is_late
from queueops.store import db, declarations

MOST_LOST = 10


class Status(StrEnum):
    LIVE = auto()  # it can be counted on to claim jobs
    STANDBY = auto()  # it waits for an exclusive lease, and claims nothing meanwhile
    STOPPING = auto()
    BROKEN = auto()  # it has no working executor, and cannot start one
    LATE = auto()  # it has missed two heartbeats, but its leases still hold
    UNVERIFIED = auto()  # its heartbeat is fresh, but its process cannot be shown to be there
    SILENT = auto()  # its heartbeat has expired
    DEAD = auto()


@dataclass(frozen=True)
class JudgedWorker:
    worker: Worker
    finding: Finding
    heartbeat_expired: bool
    heartbeat_late: bool

    @property
    def status(self) -> Status:
        if self.finding.verdict is Verdict.DEAD:
            return Status.DEAD
        if self.heartbeat_expired:
            return Status.SILENT
        if self.finding.verdict is Verdict.UNVERIFIED:
            return Status.UNVERIFIED
        if self.heartbeat_late:
            return Status.LATE
        if self.worker.stopping:
            return Status.STOPPING
        if self.worker.broken:
            return Status.BROKEN
        if self.worker.wants_exclusive and not self.worker.exclusive:
            return Status.STANDBY
        return Status.LIVE

    @property
    def in_trouble(self) -> bool:
        return self.status in (Status.DEAD, Status.SILENT, Status.UNVERIFIED, Status.LATE, Status.BROKEN)


def judged(worker: Worker, now: datetime) -> JudgedWorker:
    return JudgedWorker(
        worker=worker,
        finding=judge(worker, now),
        heartbeat_expired=seconds_between(now, worker.expires_at) <= 0,
        heartbeat_late=is_late(seconds_between(worker.heartbeat_at, now), worker.heartbeat_every),
    )


def read(now: datetime) -> list[JudgedWorker]:
    return [judged(worker, now) for worker in declarations.registrations().order_by("host", "started_at")]


def lost(since: datetime) -> list[Audit]:
    """The audit entries of the workers that have been lost since then.

    Recovery removes a dead worker's registration within a second, so this record is all that is left of it.
    """
    return _on_record("worker_lost", since)


def replaced_executors(since: datetime) -> list[Audit]:
    return _on_record("executor_replaced", since)


def _on_record(action: str, since: datetime) -> list[Audit]:
    latest = db.rows(Audit).filter(action=action).order_by("-id")[:MOST_LOST]
    return [entry for entry in latest if seconds_between(since, entry.at) >= 0]
