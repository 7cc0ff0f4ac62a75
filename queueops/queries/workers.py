"""The registered workers, each judged by its heartbeat and by what this machine can see of its process."""

from dataclasses import dataclass
from datetime import datetime

from queueops.display import words
from queueops.identity import judge
from queueops.models import Worker
from queueops.rules.liveness import Finding, Verdict
from queueops.store import db

_TONES = {"dead": "bad", "silent": "warn", "unverified": "warn", "live": "good"}


@dataclass(frozen=True)
class JudgedWorker:
    worker: Worker
    finding: Finding
    stale: bool

    @property
    def status(self) -> str:
        if self.finding.verdict is Verdict.DEAD:
            return "dead"
        if self.stale:
            return "silent"
        if self.finding.verdict is Verdict.UNVERIFIED:
            return "unverified"
        if self.worker.stopping:
            return "stopping"
        return "standby" if self.worker.wants_exclusive and not self.worker.exclusive else "live"

    @property
    def live(self) -> bool:
        """Whether it can be counted on to claim jobs."""
        return self.status == "live"

    @property
    def in_trouble(self) -> bool:
        return self.status in ("dead", "silent", "unverified")

    @property
    def tone(self) -> str:
        return _TONES.get(self.status, "neutral")

    @property
    def consequence(self) -> str:
        """What recovery does about a worker in trouble."""
        if self.status == "dead":
            return "Any running worker takes its jobs back at once."
        if self.finding.verdict is Verdict.UNKNOWN:
            return "It may be dead or cut off. Its jobs are taken back as their leases expire."
        return "It may be frozen or cut off from the database. Its jobs are taken back as their leases expire."


def read(now: datetime) -> list[JudgedWorker]:
    workers = db.rows(Worker).order_by("host", "started_at")
    return [JudgedWorker(worker, judge(worker, now), words.between(now, worker.expires_at) <= 0) for worker in workers]


def serving(fleet: list[JudgedWorker], queue: str) -> list[JudgedWorker]:
    return [member for member in fleet if member.live and member.worker.serves(queue)]
