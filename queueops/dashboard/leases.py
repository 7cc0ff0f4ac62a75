"""The jobs that are running now, and how their leases stand."""

from dataclasses import dataclass
from datetime import datetime

from django.http import HttpRequest, HttpResponse

from queueops.dashboard.access import page
from queueops.dashboard.rendering import Snapshot, render, snapshot_of
from queueops.display import rows, words
from queueops.models import Job
from queueops.queries import rollups as history
from queueops.queries.workers import JudgedWorker
from queueops.rules.states import State
from queueops.store import db

SHOWN = 100
SLOW_FACTOR = 3  # times the task's p95
SLOW_AFTER = 10  # seconds; nothing shorter is worth a warning


@dataclass(frozen=True)
class Lease:
    job: Job
    owner: JudgedWorker | None
    now: datetime
    usual: float | None

    @property
    def left(self) -> float:
        return words.between(self.now, self.job.lease_expires_at or self.now)

    @property
    def share_left(self) -> int:
        """In percent of a whole lease, which is the owner's setting and may differ from this process's."""
        whole = words.between(self.owner.worker.heartbeat_at, self.owner.worker.expires_at) if self.owner else 0
        return round(100 * max(self.left, 0) / max(whole, self.left, 1))

    @property
    def running_for(self) -> float:
        return words.between(self.job.changed_at, self.now)

    @property
    def trouble(self) -> str:
        if self.left <= 0:
            return f"The lease expired {words.span(-self.left)} ago; any running worker will take the job back."
        if self.owner is None:
            return "Its worker's registration is gone; any running worker will take the job back."
        return f"Its worker is {self.owner.status}. {self.owner.consequence}" if self.owner.in_trouble else ""

    @property
    def slow(self) -> str:
        if self.usual is None or self.running_for < max(self.usual * SLOW_FACTOR, SLOW_AFTER):
            return ""
        return f"Far slower than usual: 95% of this task's runs take under {words.duration(self.usual)}."


def of(jobs: list[Job], snapshot: Snapshot) -> list[Lease]:
    owners = {member.worker.id: member for member in snapshot.fleet}
    lengthy = {job.task for job in jobs if words.between(job.changed_at, snapshot.now) >= SLOW_AFTER}
    usual = history.usual_run_times(lengthy, snapshot.now)
    return [Lease(job, owners.get(job.worker), snapshot.now, usual.get(job.task)) for job in jobs]


@page
def index(request: HttpRequest) -> HttpResponse:
    snapshot = snapshot_of(request)
    with db.read():
        running = db.rows(Job).filter(state=State.RUNNING).values_list("id", flat=True)
        expired = running.filter(lease_expires_at__lte=snapshot.now)
        ids = [*expired.order_by("changed_at", "id")[:SHOWN], *running.order_by("changed_at", "id")[:SHOWN]]
    found = [row for row in rows.read(list(dict.fromkeys(ids))[:SHOWN]) if row.job.state == State.RUNNING]
    context = {
        "here": "leases",
        "leases": list(zip(found, of([row.job for row in found], snapshot), strict=True)),
        "left_out": max(snapshot.counts[State.RUNNING] - SHOWN, 0),
    }
    return render(request, "leases.html", context)
