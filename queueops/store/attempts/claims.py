"""Claim ready jobs for a worker's free slots, and prefetch some more."""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from queueops.fields import SECOND
from queueops.models import Breaker, Event
from queueops.rules import prefetch, served_queues
from queueops.rules.failures.isolation import Capacity, Precaution
from queueops.rules.states import Kind, Reason, State
from queueops.rules.workflows import THEN
from queueops.store import db, transitions
from queueops.store.attempts import starts
from queueops.store.attempts.adoption import DeployedTask, adopt
from queueops.store.attempts.bookmarks import Bookmarks, lock_in_order
from queueops.store.attempts.turns import Turns, interleaved
from queueops.store.batches import batch_actions
from queueops.store.flow import breakers, expiry, gates, pauses, unique_values
from queueops.store.jobs.unstarted import Unstarted
from queueops.store.records import Candidate, Change, Claim, JobRow, NewEvent, Survey
from queueops.store.vendors.base import Vendor


@dataclass(frozen=True)
class Claimant:
    worker: str
    lease: float
    queues: Sequence[str] = ()  # empty: all of them
    exclusive: str | None = None
    declared: Callable[[str], DeployedTask | None] = lambda task: None
    capacity: Capacity | None = None  # None: the claimant has no executors, and runs whatever it claims
    allowance: prefetch.Allowance = field(default_factory=prefetch.Allowance)
    bookmarks: Bookmarks | None = None
    turns: Turns = field(default_factory=Turns)


@dataclass
class Claimed:
    claims: list[Claim] = field(default_factory=list)
    more: bool = False  # another try would find work at once
    needs_a_slot: bool = False  # the next job cannot be prefetched
    met_a_lock: bool = False  # a job could start once another transaction has ended
    expired: list[Unstarted] = field(default_factory=list)


def may_claim(tx: Vendor, claimant: Claimant, survey: Survey) -> bool:
    if not survey.registered:
        return False
    return not claimant.exclusive or _holds_exclusive(tx, claimant)


def claim(tx: Vendor, claimant: Claimant, token: int, slots: int, survey: Survey, last_queue: str) -> Claimed:
    """Claim up to ``slots`` jobs, and as many more as the claimant's allowance permits.

    The queues that have ready jobs take turns starting after ``last_queue``.
    """
    result = Claimed()
    locked = _lock_candidates(tx, claimant, slots + claimant.allowance.jobs, survey, last_queue, result)
    if locked:
        candidates = _without_cancelled(tx, locked, result)
        candidates = _under_deployed_options(tx, claimant, candidates, result)
        candidates = _able_to_start(tx, candidates, result)
        screened = pauses.screen(tx, candidates, any_pause=survey.last_pause is not None)
        result.more |= len(screened.passed) < len(candidates)
        candidates, prefetched = _chosen(tx, claimant, slots, screened.passed, result)
        _start(tx, claimant, token, candidates, prefetched, screened.probes, result)
        if survey.has_tenants:
            claimant.turns.move_past(_had_their_turn(locked, left_over=screened.passed[len(candidates) :]))
    return result


def _lock_candidates(
    tx: Vendor, claimant: Claimant, wanted: int, survey: Survey, last_queue: str, result: Claimed
) -> list[Candidate]:
    served = served_queues.among(claimant.queues, survey.queues)
    served.sort(key=lambda queue: (queue <= last_queue, queue))
    only, params = _only_what_fits(claimant.capacity) if claimant.capacity else ("", [])
    lock_next = claimant.turns.lock_ready if survey.has_tenants else lock_in_order
    by_queue = []
    for turn, queue in enumerate(served):
        share = math.ceil(wanted / (len(served) - turn))
        if not share:
            break
        look = functools.partial(lock_next, tx, queue, share, only, params)
        jobs = claimant.bookmarks.lock_ready(tx, queue, share, look) if claimant.bookmarks else look({})
        if not jobs:
            unique_values.ask_for_front(tx, queue)
        if len(jobs) == share:
            result.more = True
        by_queue.append(jobs)
        wanted -= len(jobs)
    return interleaved(by_queue)


def _had_their_turn(locked: list[Candidate], left_over: list[Candidate]) -> Iterable[JobRow]:
    """The jobs that were claimed, and those among them that were held back. Or a paused tenant would keep the turn."""
    first_left = left_over[0].job.id if left_over else None
    return itertools.takewhile(lambda job: job.id != first_left, (candidate.job for candidate in locked))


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


def _chosen(
    tx: Vendor, claimant: Claimant, slots: int, candidates: list[Candidate], result: Claimed
) -> tuple[list[Candidate], set[int]]:
    """The candidates to claim, and the ids of those among them that are prefetched."""
    prefetched = set()
    if any(candidate.job.id in tx.let_through for candidate in candidates):
        # A line moves one job in each cycle, so prefetching would slow it down by making the cycles longer.
        result.more = result.needs_a_slot = True
        candidates = candidates[:slots]
    elif len(candidates) > slots:
        offers = [prefetch.Offer(each.job.task, each.job.priority, _can_wait(each, claimant)) for each in candidates]
        choice = prefetch.choose(offers, slots, claimant.allowance)
        result.more |= choice.taken < len(candidates)
        result.needs_a_slot = choice.needs_a_slot
        prefetched = {candidates[position].job.id for position in choice.prefetched}
        candidates = candidates[: choice.taken]
    if claimant.bookmarks:
        claimant.bookmarks.move_past([candidate.job for candidate in candidates])
    return candidates, prefetched


def _can_wait(candidate: Candidate, claimant: Claimant) -> bool:
    """Whether the job could be given back, started or not, and lose nothing.

    A job that may have started before is left out, so one that kills its worker is prefetched only once.
    """
    job = candidate.job
    if job.worker or job.flow_json or job.expires_at or job.gate or not _is_repeatable(job):
        return False
    if len(candidate.payload) + len(candidate.envelope or "") > prefetch.LARGEST_PAYLOAD:
        return False
    return not (claimant.capacity and claimant.capacity.why_alone(job.task, candidate.backend, job.precaution))


def _is_repeatable(job: JobRow) -> bool:
    return job.max_attempts > 1 and job.on_crash == "retry" and job.precaution != Precaution.BYSTANDER


def _start(
    tx: Vendor,
    claimant: Claimant,
    token: int,
    candidates: list[Candidate],
    prefetched: set[int],
    probes: Mapping[int, Breaker],
    result: Claimed,
) -> None:
    alone, no_capacity = _fit(candidates, claimant.capacity)
    if no_capacity:
        candidates = [candidate for candidate in candidates if candidate.job.id not in no_capacity]
    refused = gates.refuse(tx, [candidate.job for candidate in candidates])
    result.more |= bool(no_capacity or refused)

    now = tx.now
    worker = claimant.worker
    running = {
        "state": State.RUNNING,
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
        reason = Reason.PREFETCHED.value if job.id in prefetched else ""
        values = {**running, "attempts": attempt, "reason": reason}
        if job.awaits in (None, THEN):  # A job that has waited or yielded goes on from where it was.
            values["progress"] = None
        note = ""
        if job.id in alone:
            values["started_at"] = None  # until its executor is ready; see starts.py
            note = f"It runs alone, because {alone[job.id]}."
        if job.id in probes:
            breakers.start_probe(probes[job.id], job.id)
            note = f"It probes whether the {probes[job.id]} can close. {note}".strip()
        event = NewEvent(job.id, now, Kind.CLAIMED, State.RUNNING, reason, worker, token, attempt, note=note)
        started.append(Change(job, values, event))
        result.claims.append(_claim(candidate, claimant, token, attempt, now, job.id in alone, bool(reason)))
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
        claimant = Claimant(worker, lease=0)
        found = []
        for candidate in live:
            job = candidate.job
            prefetched = job.reason == Reason.PREFETCHED
            if job.id not in claimed_before:
                candidate = candidate._replace(job=job._replace(worker=""))
            found.append(_claim(candidate, claimant, token, job.attempts, tx.now, job.id in alone, prefetched))
        return found


def _fit(candidates: Sequence[Candidate], capacity: Capacity | None) -> tuple[dict[int, str], set[int]]:
    """By id: why each job that runs alone does so, and the jobs for which those ahead of them leave no capacity."""
    if capacity is None:
        return {}, set()
    alone = {}
    no_capacity = set()
    for candidate in candidates:
        job = candidate.job
        if not (job.precaution or candidate.backend or job.task in capacity.tasks_alone):
            continue
        why = capacity.why_alone(job.task, candidate.backend, job.precaution)
        if why:
            alone[job.id] = why
        if left := capacity.after_starting(job.precaution, alone=bool(why)):
            capacity = left
        else:
            no_capacity.add(job.id)
    return alone, no_capacity


def _only_what_fits(capacity: Capacity) -> tuple[str, list[str]]:
    """SQL, and its parameters, that steps over the jobs for which there is no capacity even now."""
    barred: dict[str, Collection[str]] = {"precaution": capacity.barred}
    params: list[str] = []
    sql = ""
    if not capacity.executors:
        barred |= {"task": capacity.tasks_alone, "backend": capacity.backends_alone}
    for column, values in barred.items():
        if values:
            placeholders = ", ".join(["%s"] * len(values))
            sql += f" AND ({column} IS NULL OR {column} NOT IN ({placeholders}))"
            params += map(str, values)
    return sql, params


def _claim(
    candidate: Candidate, claimant: Claimant, token: int, attempt: int, now: int, alone: bool, prefetched: bool
) -> Claim:
    job = candidate.job
    waited = max(now - max(job.run_after, candidate.enqueued_at), 0) / SECOND
    return Claim(
        job_id=job.id,
        token=token,
        worker=claimant.worker,
        task=job.task,
        queue=job.queue,
        payload=candidate.payload,
        given_key=candidate.key,
        nonce=candidate.nonce,
        enqueued_at=candidate.enqueued_at,
        backend=candidate.backend,
        attempt=attempt,
        first=not job.worker,
        crashes=job.crashes,
        timeout=job.timeout,
        waited=waited,
        precaution=job.precaution,
        alone=alone,
        repeatable=_is_repeatable(job),
        max_attempts=job.max_attempts,
        on_crash=job.on_crash,
        on_timeout=job.on_timeout,
        meta=candidate.meta_json,
        has_waited=job.awaits is not None,
        priority=job.priority,
        can_wait=prefetched or _can_wait(candidate, claimant),
        prefetched=prefetched,
        envelope=candidate.envelope,
        due_at=job.run_after if candidate.first_due_at is None else candidate.first_due_at,
    )


def _holds_exclusive(tx: Vendor, claimant: Claimant) -> bool:
    # The row stays locked to the commit, so the lease cannot change hands under a claim.
    sql = f"SELECT 1 FROM queueops_worker w WHERE id = %s AND w.exclusive = %s AND expires_at > {tx.CLOCK}"
    return bool(tx.fetch(f"{sql} {tx.FOR_UPDATE}", [claimant.worker, claimant.exclusive]))
