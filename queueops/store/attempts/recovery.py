"""Take jobs back from workers that have died or gone silent. Recovery reads only rows, never the task's code."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from queueops.fields import SECOND, from_micros, to_micros
from queueops.models import Step, Worker
from queueops.rules.failures.endings import Ending, Outcome
from queueops.rules.failures.isolation import Precaution
from queueops.rules.failures.liveness import GONE, Finding, Verdict
from queueops.rules.states import Reason, State
from queueops.store import db, declarations, transitions, workers
from queueops.store.attempts import starts
from queueops.store.attempts.settle import Ended, end_attempts
from queueops.store.records import Change, JobRow
from queueops.store.steps import step_rows
from queueops.store.vendors.base import Vendor

AT_ONCE = 100
FORGET_SILENT_AFTER = 15 * 60  # seconds after its heartbeat went stale; if it wakes later, it registers afresh
_PREFETCHED = "It was prefetched, so it may not have started, or may have run in part or in full."


@dataclass(frozen=True)
class Recovered:
    job_id: int
    task: str
    state: State
    why: str


def recover(actor: str, judge: workers.Judge) -> list[Recovered]:
    """Recover at most ``AT_ONCE`` jobs, which keeps the transaction short. Call again while it returns that many."""
    with db.read() as tx:
        # Jobs first: a registration is older than its claims, so one that is missing afterwards has really gone.
        sql = f"SELECT id, worker, lease_expires_at FROM {tx.jobs('recent')} WHERE state = 'running'"
        running = tx.fetch(sql)
        registered = list(declarations.registrations())
        now = tx.now
    findings = {worker.id: judge(worker, from_micros(now)) for worker in registered}
    abandoned = {
        job_id: owner
        for job_id, owner, expires in running
        if expires <= now or findings.get(owner, GONE).verdict in (Verdict.DEAD, Verdict.GONE)
    }
    actor = f"recovery in {actor}"  # never a worker's own id, which marks the outcomes that it reported itself
    recovered = _recover(abandoned, findings, actor) if abandoned else []
    if len(recovered) < len(abandoned):
        return recovered
    for worker in registered:
        _remove_if_lost(worker, findings[worker.id], now)
    return recovered


def _remove_if_lost(worker: Worker, finding: Finding, now: int) -> None:
    if finding.verdict is Verdict.DEAD:
        workers.remove_lost(worker, finding.evidence, dead=True)
    elif finding.verdict is Verdict.UNKNOWN:
        silent_for = now - to_micros(worker.expires_at)
        if silent_for > FORGET_SILENT_AFTER * SECOND:
            workers.remove_lost(worker, f"its heartbeat stopped long ago, and {finding.evidence}", dead=False)


@db.write
def _recover(tx: Vendor, owners: dict[int, str], findings: dict[str, Finding], actor: str) -> list[Recovered]:
    """End the attempts of abandoned jobs. ``owners`` has the worker that each job had when it was found abandoned."""
    jobs = tx.lock_jobs(owners, wait=False, most=AT_ONCE)
    open_steps = defaultdict(list)
    for step in step_rows.left_open(tx, jobs):
        open_steps[step.job_id].append(step)
    unstarted = starts.unconfirmed(tx, jobs)
    maybe_unstarted = _prefetched_without_steps(tx, jobs.values())
    ended = []
    steps_of_dead_workers = []
    maybe_still_running = []
    for job in jobs.values():
        # What was found out about a job's former owner says nothing of a new one.
        if job.state != State.RUNNING or job.worker != owners[job.id]:
            continue
        finding = findings.get(job.worker, GONE)
        why = _why_taken(tx, job, finding)
        if why is None:
            continue
        if job.id in unstarted:
            outcome = Outcome(Ending.UNSTARTED, note=f"The handler never started. {why}")
            ended.append(Ended(job, outcome, actor, open_steps[job.id]))
            continue
        if job.id in maybe_unstarted:
            outcome = Outcome(Ending.MAYBE_UNSTARTED, note=f"{_PREFETCHED} {why}")
            ended.append(Ended(job, outcome, actor))
            continue
        outcome = Outcome(Ending.CRASHED, note=why, precaution=Precaution.WORKER_DIED)
        ended.append(Ended(job, outcome, actor, open_steps[job.id]))
        own_steps = [step for step in open_steps[job.id] if step.token == job.token]
        if finding.verdict is Verdict.DEAD:
            steps_of_dead_workers += own_steps
        elif job.on_crash == "quarantine" and not own_steps:
            maybe_still_running.append(Change(job, {"owner_may_be_active": True}))
    transitions.apply(tx, maybe_still_running)
    tx.update(Step, {step.id: {"owner_left": True} for step in steps_of_dead_workers})
    states = end_attempts(tx, ended)
    return [
        Recovered(job_id=attempt.job.id, task=attempt.job.task, state=state, why=attempt.outcome.note)
        for attempt, state in zip(ended, states, strict=True)
    ]


def _prefetched_without_steps(tx: Vendor, jobs: Iterable[JobRow]) -> set[int]:
    """The ids of the prefetched jobs, other than those with a step, which shows that they have started."""
    prefetched = {job.id for job in jobs if job.reason == Reason.PREFETCHED}
    if not prefetched:
        return set()
    return prefetched - {step.job_id for step in step_rows.of_jobs(tx, prefetched) if not step.came_early}


def _why_taken(tx: Vendor, job: JobRow, finding: Finding) -> str | None:
    """A sentence on why the job is taken from its worker. None if the worker keeps it."""
    if finding.verdict in (Verdict.DEAD, Verdict.GONE):
        return f"Taken from worker {job.worker}: {finding.evidence}."
    if job.leased_at(tx.now):  # The same worker has claimed the job again meanwhile.
        return None
    return f"Taken from worker {job.worker}: its lease expired without a heartbeat; {finding.evidence}."
