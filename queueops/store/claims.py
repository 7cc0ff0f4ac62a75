"""A worker's cycle: settle what has ended and claim for the free slots, in one transaction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from queueops.fields import SECOND
from queueops.models import Job, Worker, context_key
from queueops.rules.options import Limit, Policy
from queueops.rules.states import State
from queueops.store import db, limits, output
from queueops.store.records import Candidate, Claim, Report, Settled
from queueops.store.settle import settle
from queueops.store.vendors.base import CANDIDATE_COLUMNS, Vendor, expect

_PROMOTE_BATCH = 500


class Declared(Protocol):
    """What the worker's own code says about a task."""

    @property
    def policy(self) -> Policy: ...
    @property
    def max_attempts(self) -> int: ...
    @property
    def limit_size(self) -> int | None: ...
    def limit_for(self, payload: str, *, strict: bool) -> Limit | None: ...


@dataclass(frozen=True)
class Claimant:
    worker: str
    lease: float
    queues: Sequence[str] = ()  # empty: all of them
    exclusive: str | None = None
    declared: Callable[[str], Declared | None] = lambda task: None


@dataclass
class Cycle:
    settled: list[Settled] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    more: bool = False  # another cycle would find work at once
    due_in: float | None = None  # seconds until the next scheduled job


@db.write
def cycle(
    tx: Vendor,
    claimant: Claimant,
    token: int,
    slots: int,
    reports: Sequence[Report] = (),
    outputs: Sequence[output.Output] = (),
    last_queue: str = "",
) -> Cycle:
    """Queues take turns, starting after ``last_queue``. Choose ``token`` first: it finds a lost commit's claims."""
    result = Cycle()
    output.save(tx, outputs)
    result.settled = settle(tx, reports)
    candidates = _candidates(tx, claimant, slots, last_queue, result) if slots else []
    touched = {report.claim.limit for report in reports} | {job.limit for job in candidates}
    candidates = _adopt_declarations(candidates, claimant)
    limited = {limit.key: limit for limit in (*touched, *(job.limit for job in candidates)) if limit}.values()
    if limited:
        limits.lock(tx, limited)
        allowed = limits.block_excess(tx, candidates)
        result.more |= len(allowed) < len(candidates)
        candidates = allowed
    if candidates:
        expires = tx.now + round(claimant.lease * SECOND)
        expect(tx.start(candidates, claimant.worker, token, expires), len(candidates))
        result.claims = [_claim(job, claimant.worker, token, job.attempts + 1, tx.now) for job in candidates]
    if limited and limits.admit(tx, limited):
        tx.notify()
        result.more = True
    return result


def claimed_with(worker: str, token: int) -> list[Claim]:
    """The live claims of a cycle whose commit may or may not have gone through."""
    with db.read() as tx:
        sql = (
            f"SELECT {CANDIDATE_COLUMNS} FROM {tx.jobs('recent')} "
            f"WHERE state = 'running' AND token = %s AND lease_expires_at > {tx.CLOCK}"
        )
        jobs = map(Candidate._make, tx.fetch(sql, [token]))
        return [_claim(job, worker, token, job.attempts, tx.now) for job in jobs]


def _claim(job: Candidate, worker: str, token: int, attempt: int, now: int) -> Claim:
    key = context_key(job.key, job.nonce, job.id)
    waited = max(now - max(job.run_after, job.enqueued_at), 0) / SECOND
    return Claim(
        job.id, token, worker, job.task, job.queue, job.payload, key, job.backend,
        attempt, job.crashes, job.timeout, job.limit, waited,
    )  # fmt: skip


def _candidates(tx: Vendor, claimant: Claimant, slots: int, last_queue: str, result: Cycle) -> list[Candidate]:
    survey = tx.survey(claimant.worker)
    if not survey.registered or (claimant.exclusive and not _holds_exclusive(claimant)):
        return []
    if survey.next_due is not None and survey.next_due <= tx.now:
        result.more = _promote(tx) == _PROMOTE_BATCH
        survey = tx.survey(claimant.worker)
    if survey.next_due is not None:
        result.due_in = (survey.next_due - tx.now) / SECOND
    served = (queue for queue in survey.queues if not claimant.queues or queue in claimant.queues)
    queues = sorted(served, key=lambda queue: (queue <= last_queue, queue))
    found: list[Candidate] = []
    for turn, queue in enumerate(queues):
        share = -((len(found) - slots) // (len(queues) - turn))  # of the slots left, rounded up
        if not share:
            break
        jobs = tx.candidates(queue, share)
        result.more |= len(jobs) == share
        found += jobs
    return found


def _holds_exclusive(claimant: Claimant) -> bool:
    # The row stays locked to the commit, so the lease cannot change hands under a claim.
    holder = db.rows(Worker).filter(id=claimant.worker, exclusive=claimant.exclusive, expires_at__gt=db.Clock())
    return bool(holder.select_for_update().values_list("id"))


def _promote(tx: Vendor) -> int:
    due = tx.fetch(
        f"SELECT id, queue, priority, limit_key, limit_size FROM {tx.jobs('scheduled')} "
        f"WHERE state = 'scheduled' AND run_after <= %s ORDER BY run_after LIMIT {_PROMOTE_BATCH} {tx.SKIP_LOCKED}",
        [tx.now],
    )
    crowd = limits.Crowd(tx)
    states = {
        job_id: crowd.state_for(Limit(key, size) if key else None, queue, priority)
        for job_id, queue, priority, key, size in due
    }
    for state in (State.READY, State.BLOCKED):
        limits.move(tx, [job_id for job_id in states if states[job_id] is state], state)
    if due:
        tx.notify()
    return len(due)


def _adopt_declarations(candidates: list[Candidate], claimant: Claimant) -> list[Candidate]:
    """Put the deployed code's policy on the row before the handler starts: the enqueuer may not have known it."""
    declared = {name: task for name in {job.task for job in candidates} if (task := claimant.declared(name))}
    terms = {name: (False, task.limit_size, *task.policy) for name, task in declared.items()}
    return [
        job
        if job.task not in terms or (job.provisional, job.limit_size, *job[-4:]) == terms[job.task]
        else _adopt(job, declared[job.task])
        for job in candidates
    ]


def _adopt(job: Candidate, task: Declared) -> Candidate:
    limit = task.limit_for(job.payload, strict=False)
    changes: dict[str, Any] = task.policy._asdict() | {"provisional": False, "limit_key": None, "limit_size": None}
    if limit:
        changes |= {"limit_key": limit.key, "limit_size": limit.size}
    attempts = {"max_attempts": max(task.max_attempts, job.attempts + 1)} if job.provisional else {}
    db.rows(Job).filter(id=job.id).update(**changes, **attempts)
    return job._replace(**changes)
