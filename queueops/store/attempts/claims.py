"""Claim ready jobs for a worker's free slots."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from queueops.fields import SECOND
from queueops.models import Event, context_key
from queueops.rules.failures.isolation import Precaution, Room
from queueops.rules.states import Kind, State
from queueops.store import db, transitions
from queueops.store.attempts import starts
from queueops.store.attempts.adoption import DeployedTask, adopt
from queueops.store.batches import batch_actions
from queueops.store.flow import expiry, gates, unique_values
from queueops.store.jobs.unstarted import Unstarted
from queueops.store.records import Candidate, Change, Claim, NewEvent, Survey
from queueops.store.vendors.base import Vendor


@dataclass(frozen=True)
class Claimant:
    worker: str
    lease: float
    queues: Sequence[str] = ()  # empty: all of them
    exclusive: str | None = None
    declared: Callable[[str], DeployedTask | None] = lambda task: None
    room: Room | None = None  # None: the claimant has no executors, and runs whatever it claims


@dataclass
class Claimed:
    claims: list[Claim] = field(default_factory=list)
    more: bool = False  # another try would find work at once
    met_a_lock: bool = False  # a job could start once another transaction has ended
    expired: list[Unstarted] = field(default_factory=list)


def may_claim(tx: Vendor, claimant: Claimant, survey: Survey) -> bool:
    if not survey.registered:
        return False
    return not claimant.exclusive or _holds_exclusive(tx, claimant)


def claim(tx: Vendor, claimant: Claimant, token: int, slots: int, queues: Sequence[str], last_queue: str) -> Claimed:
    """Claim up to ``slots`` jobs. The ``queues``, which have ready jobs, take turns starting after ``last_queue``."""
    result = Claimed()
    candidates = _lock_candidates(tx, claimant, slots, queues, last_queue, result)
    if candidates:
        candidates = _without_cancelled(tx, candidates, result)
        candidates = _under_deployed_options(tx, claimant, candidates, result)
        candidates = _able_to_start(tx, candidates, result)
        _start(tx, claimant, token, candidates, result)
    return result


def _lock_candidates(
    tx: Vendor, claimant: Claimant, slots: int, queues: Sequence[str], last_queue: str, result: Claimed
) -> list[Candidate]:
    served = [queue for queue in queues if not claimant.queues or queue in claimant.queues]
    served.sort(key=lambda queue: (queue <= last_queue, queue))
    only, params = _only_what_fits(claimant.room) if claimant.room else ("", [])
    found: list[Candidate] = []
    for turn, queue in enumerate(served):
        share = math.ceil((slots - len(found)) / (len(served) - turn))
        if not share:
            break
        jobs = tx.lock_ready(queue, share, only, params)
        if not jobs:
            unique_values.ask_for_front(tx, queue)
        if len(jobs) == share:
            result.more = True
        found += jobs
    return found


def _without_cancelled(tx: Vendor, candidates: list[Candidate], result: Claimed) -> list[Candidate]:
    """Leave out the members of cancelled batches. A cancel takes time to reach them all, and none may start."""
    cancelled = batch_actions.cancel_ahead(tx, [candidate.job for candidate in candidates])
    if not cancelled:
        return candidates
    result.more = True
    return [candidate for candidate in candidates if candidate.job.id not in cancelled]


def _under_deployed_options(
    tx: Vendor, claimant: Claimant, candidates: list[Candidate], result: Claimed
) -> list[Candidate]:
    adopted = adopt(tx, candidates, claimant.declared)
    if not adopted:
        return candidates
    result.more |= tx.woke_workers
    return [adopted.get(candidate.job.id, candidate) for candidate in candidates]


def _able_to_start(tx: Vendor, candidates: list[Candidate], result: Claimed) -> list[Candidate]:
    """Leave out the jobs that were set aside for want of a key, have expired, or that an enqueue is merging into."""
    jobs = [candidate.job for candidate in candidates]
    unusual = [job for job in jobs if job.flow_json or job.expires_at or job.state != State.READY]
    if not unusual:
        return candidates
    result.expired = expiry.expire(tx, [job for job in unusual if expiry.is_expired(job, tx.now)])
    gone = {job.id for job in unusual if job.state != State.READY}
    gone |= {each.job_id for each in result.expired}
    merging = unique_values.being_merged(tx, [job for job in unusual if job.id not in gone])
    result.more |= bool(gone)
    result.met_a_lock = bool(merging)
    return [each for each in candidates if each.job.id not in gone and each.job.id not in merging]


def _start(tx: Vendor, claimant: Claimant, token: int, candidates: list[Candidate], result: Claimed) -> None:
    alone, no_room = _fit(candidates, claimant.room)
    if no_room:
        candidates = [candidate for candidate in candidates if candidate.job.id not in no_room]
    refused = gates.refuse(tx, [candidate.job for candidate in candidates])
    result.more |= bool(no_room or refused)

    now = tx.now
    worker = claimant.worker
    running = {
        "state": State.RUNNING,
        "reason": "",
        "progress": None,
        "worker": worker,
        "token": token,
        "lease_expires_at": now + round(claimant.lease * SECOND),
        "started_at": now,
        "changed_at": now,
    }
    blocked = []
    started = []
    for candidate in candidates:
        job = candidate.job
        if job.id in refused:
            blocked.append(Change(job, gates.waiting(tx, job, refused[job.id])))
            continue
        attempt = job.attempts + 1
        values = {**running, "attempts": attempt}
        note = ""
        if job.id in alone:
            values["started_at"] = None  # until its executor is ready; see starts.py
            note = f"It runs alone, because {alone[job.id]}."
        event = NewEvent(job.id, now, Kind.CLAIMED, State.RUNNING, "", worker, token, attempt, note=note)
        started.append(Change(job, values, event))
        result.claims.append(_claim(candidate, worker, token, attempt, now, job.id in alone))
    transitions.apply(tx, blocked + started)


def claimed_with(worker: str, token: int) -> list[Claim]:
    """The live claims of a cycle whose commit may or may not have gone through."""
    with db.read() as tx:
        live = tx.candidates("recent", f"state = 'running' AND token = %s AND lease_expires_at > {tx.CLOCK}", [token])
        job_ids = [candidate.job.id for candidate in live]
        alone = starts.unconfirmed(tx, job_ids)
        # The jobs' rows no longer say whether this was their first claim, but their events do.
        earlier_claims = db.rows(Event).filter(job_id__in=job_ids, kind=Kind.CLAIMED).exclude(token=token)
        claimed_before = set(earlier_claims.values_list("job_id", flat=True))
        found = []
        for candidate in live:
            job = candidate.job
            its_claim = _claim(candidate, worker, token, attempt=job.attempts, now=tx.now, alone=job.id in alone)
            found.append(its_claim._replace(first=job.id not in claimed_before))
        return found


def _fit(candidates: Sequence[Candidate], room: Room | None) -> tuple[dict[int, str], set[int]]:
    """By id: why each job that runs alone does so, and the jobs for which those ahead of them leave no room."""
    if room is None:
        return {}, set()
    alone = {}
    no_room = set()
    for candidate in candidates:
        job = candidate.job
        if not (job.precaution or candidate.backend or job.task in room.tasks_alone):
            continue
        why = room.why_alone(job.task, candidate.backend, job.precaution)
        if why:
            alone[job.id] = why
        if left := room.after_starting(job.precaution, alone=bool(why)):
            room = left
        else:
            no_room.add(job.id)
    return alone, no_room


def _only_what_fits(room: Room) -> tuple[str, list[str]]:
    """SQL, and its parameters, that steps over the jobs for which there is no room even now."""
    barred: dict[str, Collection[str]] = {"precaution": room.barred}
    params: list[str] = []
    sql = ""
    if not room.executors:
        barred |= {"task": room.tasks_alone, "backend": room.backends_alone}
    for column, values in barred.items():
        if values:
            placeholders = ", ".join(["%s"] * len(values))
            sql += f" AND ({column} IS NULL OR {column} NOT IN ({placeholders}))"
            params += map(str, values)
    return sql, params


def _claim(candidate: Candidate, worker: str, token: int, attempt: int, now: int, alone: bool) -> Claim:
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
        first=not job.worker,
        crashes=job.crashes,
        timeout=job.timeout,
        waited=waited,
        precaution=job.precaution,
        alone=alone,
        repeatable=job.max_attempts > 1 and job.on_crash == "retry" and job.precaution != Precaution.BYSTANDER,
        max_attempts=job.max_attempts,
        on_crash=job.on_crash,
        on_timeout=job.on_timeout,
        meta=candidate.meta_json,
        has_waited=job.awaits is not None,
    )


def _holds_exclusive(tx: Vendor, claimant: Claimant) -> bool:
    # The row stays locked to the commit, so the lease cannot change hands under a claim.
    sql = f"SELECT 1 FROM queueops_worker w WHERE id = %s AND w.exclusive = %s AND expires_at > {tx.CLOCK}"
    return bool(tx.fetch(f"{sql} {tx.FOR_UPDATE}", [claimant.worker, claimant.exclusive]))
