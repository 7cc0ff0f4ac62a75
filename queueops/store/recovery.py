"""Take jobs back from workers that have died or gone silent. It reads only rows, never the task's code."""

from dataclasses import dataclass

from django.db.models import Q

from queueops.fields import SECOND, from_micros, to_micros
from queueops.models import Job, Step, Worker
from queueops.rules.endings import Ending, Outcome
from queueops.rules.liveness import GONE, Finding, Verdict
from queueops.rules.states import State
from queueops.store import db, limits, rollups, workers
from queueops.store.settle import end_attempt, locked
from queueops.store.vendors.base import Vendor

BATCH = 100
FORGET_SILENT_AFTER = 15 * 60  # seconds after its heartbeat went stale; if it wakes later, it registers afresh


@dataclass(frozen=True)
class Recovered:
    job_id: int
    task: str
    state: State
    why: str


def recover(actor: str, judge: workers.Judge) -> list[Recovered]:
    """Recover at most ``BATCH`` jobs, so that the caller's own heartbeat can go on between calls."""
    with db.read() as tx:
        # Jobs first: a registration is older than its claims, so one that is missing afterwards has really gone.
        sql = f"SELECT id, worker, lease_expires_at FROM {tx.jobs('recent')} WHERE state = 'running'"
        running, registered, now = tx.fetch(sql), list(db.rows(Worker)), tx.now
    findings = {worker.id: judge(worker, from_micros(now)) for worker in registered}
    abandoned = {
        job_id: owner
        for job_id, owner, expires in running
        if expires <= now or findings.get(owner, GONE).verdict in (Verdict.DEAD, Verdict.GONE)
    }
    actor = f"recovery in {actor}"  # never a worker's own id, which marks the outcomes that it reported itself
    recovered = _recover(list(abandoned)[:BATCH], findings, set(abandoned.values()), actor) if abandoned else []
    if len(recovered) < len(abandoned):
        return recovered
    for worker in registered:
        finding = findings[worker.id]
        if finding.verdict is Verdict.DEAD:
            workers.remove_lost(worker, finding.evidence, dead=True)
        elif finding.verdict is Verdict.UNKNOWN and now - to_micros(worker.expires_at) > FORGET_SILENT_AFTER * SECOND:
            workers.remove_lost(worker, f"its heartbeat stopped long ago, and {finding.evidence}", dead=False)
    return recovered


@db.write
def _recover(tx: Vendor, ids: list[int], findings: dict[str, Finding], owners: set[str], actor: str) -> list[Recovered]:
    recovered, tally, freed = [], rollups.Tally(), set()
    # A job may have changed hands since it was read; what was found out about its old owner says nothing of the new.
    jobs = db.rows(Job).filter(id__in=ids, token__isnull=False, worker__in=owners).order_by("id")
    for job in locked(jobs, skip_locked=True):
        finding = findings.get(job.worker, GONE)
        if finding.verdict in (Verdict.DEAD, Verdict.GONE):
            guard, why = Q(), f"Taken from worker {job.worker}: {finding.evidence}."
        else:
            guard = Q(lease_expires_at__lte=db.Clock())
            why = f"Taken from worker {job.worker}: its lease expired without a heartbeat; {finding.evidence}."
        steps = db.rows(Step).filter(job_id=job.id, finished_at=None)
        names = list(steps.values_list("name", flat=True))
        if state := end_attempt(tx, job, Outcome(Ending.CRASHED, note=why), guard, actor, names):
            if names and finding.verdict is Verdict.DEAD:
                steps.update(owner_left=True)
            recovered.append(Recovered(job.id, job.task, state, why))
            tally.add(job.queue, job.task, state)
            freed |= {job.limit} if job.limit else set()
    limits.lock(tx, freed)
    limits.admit(tx, freed)
    rollups.add(tx, tally)
    return recovered
