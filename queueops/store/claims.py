"""Claim ready jobs for a worker's free slots."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from queueops.fields import SECOND
from queueops.models import Event, context_key
from queueops.rules.isolation import SUSPECT_AFTER, Precaution, Room
from queueops.rules.states import Kind, State
from queueops.store import (
    batch_actions,
    batch_ends,
    db,
    expiry,
    gates,
    members,
    starts,
    transitions,
    unique_values,
    waiting,
)
from queueops.store.adoption import Declared, adopt
from queueops.store.gates import rechecks
from queueops.store.records import Candidate, Change, Claim, NewEvent, Survey
from queueops.store.unstarted import Unstarted
from queueops.store.vendors.base import Vendor

_LOCKED_JOB_DUE_IN = 0.1  # seconds; a due job that another transaction holds is not worth a closer watch


@dataclass(frozen=True)
class Claimant:
    worker: str
    lease: float
    queues: Sequence[str] = ()  # empty: all of them
    exclusive: str | None = None
    declared: Callable[[str], Declared | None] = lambda task: None
    room: Room | None = None  # None: it has no executors, and runs whatever it claims


@dataclass
class Claimed:
    claims: list[Claim] = field(default_factory=list)
    more: bool = False  # another try would find work at once
    due_in: float | None = None  # seconds until the next scheduled job or recheck
    unstarted: list[Unstarted] = field(default_factory=list)  # they have expired, or their batch has failed

    def look_again(self, seconds: float) -> None:
        self.due_in = max(seconds if self.due_in is None else min(seconds, self.due_in), 0)


def claim(tx: Vendor, claimant: Claimant, token: int, slots: int, last_queue: str) -> Claimed:
    """Queues take turns, starting after ``last_queue``."""
    result = Claimed()
    if candidates := _candidates(tx, claimant, slots, last_queue, result):
        _start(tx, claimant, token, _fit_to_start(tx, claimant, candidates, result), result)
    if tx.recheck_at is not None:
        result.look_again((tx.recheck_at - tx.now) / SECOND)
    return result


def _fit_to_start(tx: Vendor, claimant: Claimant, candidates: list[Candidate], result: Claimed) -> list[Candidate]:
    """The candidates under the deployed options, less those that lack a key, have expired or are being merged into."""
    cancelled = batch_actions.cancel_ahead(tx, [candidate.job for candidate in candidates])
    if cancelled:
        candidates = [candidate for candidate in candidates if candidate.job.id not in cancelled]
        result.more = True
    if adopted := adopt(tx, candidates, claimant.declared):
        candidates = [adopted.get(candidate.job.id, candidate) for candidate in candidates]
        result.more |= tx.woke_workers
    if not (unusual := [job for job, *_ in candidates if job.flow_json or job.expires_at or job.state != State.READY]):
        return candidates
    expired = expiry.expire(tx, [job for job in unusual if expiry.is_expired(job, tx.now)])
    result.unstarted += expired
    gone = {job.id for job in unusual if job.state != State.READY} | {each.job_id for each in expired}
    result.more |= bool(gone)
    if merging := unique_values.being_merged(tx, [job for job in unusual if job.id not in gone]):
        result.look_again(_LOCKED_JOB_DUE_IN)
    return [each for each in candidates if each.job.id not in gone and each.job.id not in merging]


def _start(tx: Vendor, claimant: Claimant, token: int, candidates: list[Candidate], result: Claimed) -> None:
    alone, no_room = _fit(candidates, claimant.room)
    if no_room:
        candidates = [candidate for candidate in candidates if candidate.job.id not in no_room]
        result.more = True
    jobs = [candidate.job for candidate in candidates]
    refused = gates.refuse(tx, jobs)
    result.more |= bool(refused)
    changes = [Change(job, gates.waiting(tx, job, refused[job.id])) for job in jobs if job.id in refused]

    now, worker = tx.now, claimant.worker
    running = {"state": State.RUNNING, "reason": "", "progress": None, "worker": worker, "token": token}
    running |= {"lease_expires_at": now + round(claimant.lease * SECOND), "started_at": now, "changed_at": now}
    for candidate in candidates:
        if (job := candidate.job).id not in refused:
            attempt = job.attempts + 1
            note = f"It runs alone, because {alone[job.id]}." if job.id in alone else ""
            event = NewEvent(job.id, now, Kind.CLAIMED, State.RUNNING, "", worker, token, attempt, "", note)
            values = {**running, "attempts": attempt}
            if job.id in alone:
                values["started_at"] = None  # until its executor is ready; see starts.py
            changes.append(Change(job, values, event))
            result.claims.append(_claim(candidate, worker, token, attempt, now, job.id in alone))
    transitions.apply(tx, changes)


def claimed_with(worker: str, token: int) -> list[Claim]:
    """The live claims of a cycle whose commit may or may not have gone through."""
    with db.read() as tx:
        live = tx.candidates("recent", f"state = 'running' AND token = %s AND lease_expires_at > {tx.CLOCK}", [token])
        alone = starts.unconfirmed(tx, [each.job.id for each in live])
        claimed = db.rows(Event).filter(job_id__in=[each.job.id for each in live], kind=Kind.CLAIMED)
        before = set(claimed.exclude(token=token).values_list("job_id", flat=True))  # The rows no longer say.
        found = [_claim(each, worker, token, each.job.attempts, tx.now, each.job.id in alone) for each in live]
        return [claim._replace(first=claim.job_id not in before) for claim in found]


def _fit(candidates: Sequence[Candidate], room: Room | None) -> tuple[dict[int, str], set[int]]:
    """By id: why each job that runs alone does so, and the jobs for which those ahead of them leave no room."""
    if room is None:
        return {}, set()
    alone, no_room = {}, set()
    for candidate in candidates:
        job = candidate.job
        if not (job.precaution or job.crashes or candidate.backend or job.task in room.tasks_alone):
            continue
        if why := room.why_alone(job.task, candidate.backend, job.precaution, job.crashes):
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
        sql = f"AND crashes < {SUSPECT_AFTER}"
    for column, values in barred.items():
        if values:
            sql += f" AND ({column} IS NULL OR {column} NOT IN ({', '.join(['%s'] * len(values))}))"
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


def _candidates(tx: Vendor, claimant: Claimant, slots: int, last_queue: str, result: Claimed) -> list[Candidate]:
    survey = tx.survey(claimant.worker)
    if not survey.registered or (claimant.exclusive and not _holds_exclusive(tx, claimant)):
        return []
    survey = _after_what_is_due(tx, claimant, survey, result)
    served = (queue for queue in survey.queues if not claimant.queues or queue in claimant.queues)
    queues = sorted(served, key=lambda queue: (queue <= last_queue, queue))
    found: list[Candidate] = []
    only, params = _only_what_fits(claimant.room) if claimant.room else ("", [])
    for turn, queue in enumerate(queues):
        share = -((len(found) - slots) // (len(queues) - turn))  # of the slots left, rounded up
        if not share:
            break
        jobs = tx.lock_ready(queue, share, only, params)
        if not jobs:
            unique_values.ask_for_front(tx, queue)
        result.more |= len(jobs) == share
        found += jobs
    return found


def _after_what_is_due(tx: Vendor, claimant: Claimant, survey: Survey, result: Claimed) -> Survey:
    """Promote the scheduled jobs and act on the rechecks whose time has come, and say when the next are due."""
    done_up_to, tx.recheck_at = tx.now, None
    promoting, rechecking = (at is not None and at <= done_up_to for at in (survey.next_due, survey.next_recheck))
    if promoting:
        result.more |= waiting.promote_oldest(tx) == waiting.AT_ONCE
    if rechecking:
        due, more = rechecks.take_due(tx)
        result.more |= more
        waiting.recheck(tx, due, claimant.declared)
        if batches := due.get(members.RECHECK):
            result.unstarted += batch_ends.look_at(tx, list(map(int, batches)))
    if promoting or rechecking:
        survey = tx.survey(claimant.worker)
    for at in (survey.next_due, survey.next_recheck):
        if at is not None:
            result.look_again(_LOCKED_JOB_DUE_IN if at <= done_up_to else (at - tx.now) / SECOND)
    return survey


def _holds_exclusive(tx: Vendor, claimant: Claimant) -> bool:
    # The row stays locked to the commit, so the lease cannot change hands under a claim.
    sql = f"SELECT 1 FROM queueops_worker w WHERE id = %s AND w.exclusive = %s AND expires_at > {tx.CLOCK}"
    return bool(tx.fetch(f"{sql} {tx.FOR_UPDATE}", [claimant.worker, claimant.exclusive]))
