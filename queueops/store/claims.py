"""Claim ready jobs for a worker's free slots."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from queueops.fields import SECOND
from queueops.models import context_key
from queueops.rules.options import Limit, Policy
from queueops.rules.states import Kind, State
from queueops.store import db, gates, transitions, waiting
from queueops.store.records import Candidate, Change, Claim, NewEvent
from queueops.store.vendors.base import Vendor

_LOCKED_JOB_DUE_IN = 0.1  # seconds; a due job that another transaction holds is not worth a closer watch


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
class Claimed:
    claims: list[Claim] = field(default_factory=list)
    more: bool = False  # another try would find work at once
    due_in: float | None = None  # seconds until the next scheduled job


def claim(tx: Vendor, claimant: Claimant, token: int, slots: int, last_queue: str) -> Claimed:
    """Queues take turns, starting after ``last_queue``."""
    result = Claimed()
    if not (candidates := _candidates(tx, claimant, slots, last_queue, result)):
        return result
    if adopted := _adopt_declarations(tx, candidates, claimant):
        candidates = [adopted.get(candidate.job.id, candidate) for candidate in candidates]
        result.more |= tx.woke_workers
    jobs = [candidate.job for candidate in candidates]
    refused = gates.refuse(tx, jobs)
    result.more |= bool(refused)
    changes = transitions.move(tx, [job for job in jobs if job.id in refused], State.BLOCKED)

    now, worker = tx.now, claimant.worker
    running = {"state": State.RUNNING, "reason": "", "progress": None, "worker": worker, "token": token}
    running |= {"lease_expires_at": now + round(claimant.lease * SECOND), "started_at": now, "changed_at": now}
    for candidate in candidates:
        if (job := candidate.job).id not in refused:
            attempt = job.attempts + 1
            event = NewEvent(job.id, now, Kind.CLAIMED, State.RUNNING, "", worker, token, attempt)
            changes.append(Change(job, {**running, "attempts": attempt}, event))
            result.claims.append(_claim(candidate, worker, token, attempt, now))
    transitions.apply(tx, changes)
    return result


def claimed_with(worker: str, token: int) -> list[Claim]:
    """The live claims of a cycle whose commit may or may not have gone through."""
    with db.read() as tx:
        live = tx.candidates("recent", f"state = 'running' AND token = %s AND lease_expires_at > {tx.CLOCK}", [token])
        return [_claim(candidate, worker, token, candidate.job.attempts, tx.now) for candidate in live]


def _claim(candidate: Candidate, worker: str, token: int, attempt: int, now: int) -> Claim:
    job = candidate.job
    key = context_key(candidate.key, candidate.nonce, job.id)
    waited = max(now - max(job.run_after, candidate.enqueued_at), 0) / SECOND
    return Claim(
        job_id=job.id,
        token=token,
        worker=worker,
        task=job.task,
        queue=job.queue,
        payload=candidate.payload,
        key=key,
        backend=candidate.backend,
        attempt=attempt,
        crashes=job.crashes,
        timeout=job.timeout,
        waited=waited,
    )


def _candidates(tx: Vendor, claimant: Claimant, slots: int, last_queue: str, result: Claimed) -> list[Candidate]:
    survey = tx.survey(claimant.worker)
    if not survey.registered or (claimant.exclusive and not _holds_exclusive(tx, claimant)):
        return []
    promoted_up_to = tx.now
    if survey.next_due is not None and survey.next_due <= promoted_up_to:
        result.more = waiting.promote_oldest(tx) == waiting.BATCH
        survey = tx.survey(claimant.worker)
    if survey.next_due is not None:
        locked = survey.next_due <= promoted_up_to
        result.due_in = _LOCKED_JOB_DUE_IN if locked else (survey.next_due - tx.now) / SECOND
    served = (queue for queue in survey.queues if not claimant.queues or queue in claimant.queues)
    queues = sorted(served, key=lambda queue: (queue <= last_queue, queue))
    found: list[Candidate] = []
    for turn, queue in enumerate(queues):
        share = -((len(found) - slots) // (len(queues) - turn))  # of the slots left, rounded up
        if not share:
            break
        jobs = tx.lock_ready(queue, share)
        result.more |= len(jobs) == share
        found += jobs
    return found


def _holds_exclusive(tx: Vendor, claimant: Claimant) -> bool:
    # The row stays locked to the commit, so the lease cannot change hands under a claim.
    sql = f"SELECT 1 FROM queueops_worker w WHERE id = %s AND w.exclusive = %s AND expires_at > {tx.CLOCK}"
    return bool(tx.fetch(f"{sql} {tx.FOR_UPDATE}", [claimant.worker, claimant.exclusive]))


def _adopt_declarations(tx: Vendor, candidates: list[Candidate], claimant: Claimant) -> dict[int, Candidate]:
    """Put the deployed code's policy on the row before the handler starts: the enqueuer may not have known it.

    Returns the candidates that changed, by id.
    """
    declared = {name: task for name in {each.job.task for each in candidates} if (task := claimant.declared(name))}
    terms = {name: (task.limit_size, task.policy) for name, task in declared.items()}
    changes, adopted = [], {}
    for candidate in candidates:
        job = candidate.job
        if job.task in terms and (candidate.provisional or (job.limit_size, job.policy) != terms[job.task]):
            values = _declared_values(candidate, declared[job.task])
            changes.append(Change(job, {**values, "provisional": False}))
            adopted[job.id] = candidate._replace(job=job._replace(**values))
    transitions.apply(tx, changes)
    return adopted


def _declared_values(candidate: Candidate, task: Declared) -> dict[str, Any]:
    job, limit = candidate.job, task.limit_for(candidate.payload, strict=False)
    return task.policy._asdict() | {
        "limit_key": limit.key if limit else None,
        "limit_size": limit.size if limit else None,
        "max_attempts": max(task.max_attempts, job.attempts + 1) if candidate.provisional else job.max_attempts,
    }
