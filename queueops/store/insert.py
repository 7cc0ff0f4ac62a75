"""Insert new jobs, with all that flow control keeps beside them."""

from collections.abc import Sequence
from datetime import datetime

from queueops.fields import SECOND, to_micros
from queueops.rules import flow
from queueops.rules.requests import Request
from queueops.rules.states import State
from queueops.store import db, deadlines, gates
from queueops.store.records import JobTerms, NewJob
from queueops.store.vendors.base import Vendor


def insert(tx: Vendor, requests: Sequence[Request], actor: str, note: str, batch_id: int | None = None) -> list[int]:
    """Each request becomes a new job: keys and unique values are left to ``enqueue``."""
    return insert_new(tx, requests, new_jobs(tx, requests, batch_id), db.random_id(), actor, note) if requests else []


def insert_new(
    tx: Vendor, requests: Sequence[Request], jobs: Sequence[NewJob], nonce: int, actor: str, note: str
) -> list[int]:
    ids = tx.insert(jobs, nonce, actor, note)
    if with_flow := [each for each in zip(ids, requests, jobs, strict=True) if each[1].flow]:
        gates.note_new(tx, with_flow)
    deadlines.add(tx, {job_id: at for job_id, job in zip(ids, jobs, strict=True) if (at := job.terms.expires_at)})
    return ids


def needs_side_tables(request: Request) -> bool:
    return request.flow is not None or request.expires is not None


def new_jobs(tx: Vendor, requests: Sequence[Request], batch_id: int | None = None) -> list[NewJob]:
    starts = [start_of(tx, request) for request in requests]
    later = [delay > 0 if due is None else due > tx.now for due, delay in starts]
    holds = iter(gates.holds_for(tx, [request for request, waits in zip(requests, later, strict=True) if not waits]))
    jobs = []
    for request, (due, delay), waits in zip(requests, starts, later, strict=True):
        hold = None if waits else next(holds)
        state = State.SCHEDULED if waits else State.BLOCKED if hold else State.READY
        expires_at = None
        if request.expires:  # Otherwise the clock need not be read.
            expires_at = expiry_of(request.expires, tx.now + delay if due is None else max(due, tx.now))
        jobs.append(NewJob(request.payload, _terms(request, state, hold, expires_at, batch_id), due, delay))
    return jobs


def expiry_of(expires: datetime | float | None, due: int) -> int | None:
    if isinstance(expires, datetime):
        return max(to_micros(expires), 1)  # 0 would read as no expiry
    return None if expires is None else due + round(expires * SECOND)


def start_of(tx: Vendor, request: Request) -> tuple[int | None, int]:
    """A ``NewJob``'s ``due`` and ``delay``."""
    when, quiet = request.run_after, round(request.debounce.quiet * SECOND) if request.debounce else 0
    if not isinstance(when, datetime):
        return None, max(round(when * SECOND), quiet)
    return (None, quiet) if quiet and to_micros(when) < tx.now + quiet else (to_micros(when), 0)


def _terms(request: Request, state: State, hold: str | None, expires_at: int | None, batch_id: int | None) -> JobTerms:
    policy = request.policy
    return JobTerms(
        request.task, request.queue, request.priority, request.key, request.backend,
        request.max_attempts, request.provisional, request.known,
        policy.on_crash, policy.backoff_base, policy.backoff_max, policy.timeout, policy.on_timeout, policy.on_failure,
        *gates.key_columns(request, hold), flow.encode(request.flow), expires_at,
        request.meta, request.hook_of, batch_id, state.value,
    )  # fmt: skip
