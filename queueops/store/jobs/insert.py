"""Insert new jobs, with all that flow control keeps beside them."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from queueops.fields import SECOND, to_micros
from queueops.models.timers import TimerKind
from queueops.rules import flow, public_ids, tenants
from queueops.rules.flow import Hold
from queueops.rules.requests import Request
from queueops.rules.states import State
from queueops.store import timers
from queueops.store.batches import members
from queueops.store.flow import gates
from queueops.store.foreign import aliases, groups
from queueops.store.records import JobTerms, NewJob
from queueops.store.vendors.base import Vendor


class Start(NamedTuple):
    """When a new job falls due, in microseconds. With a delay alone, the database's clock need not be read."""

    due: int | None
    delay: int  # from now, if it has no `due`

    def is_later(self, tx: Vendor) -> bool:
        return self.delay > 0 if self.due is None else self.due > tx.now

    def not_before(self, now: int) -> int:
        return now + self.delay if self.due is None else max(self.due, now)


def insert(
    tx: Vendor,
    requests: Sequence[Request],
    actor: str,
    note: str,
    batch_id: int | None = None,
    awaits: str | None = None,
) -> list[int]:
    """Each request becomes a new job: keys and unique values are left to ``enqueue``.

    With ``awaits``, the jobs begin as suspended in that step.
    """
    if not requests:
        return []
    jobs = new_jobs(tx, requests, batch_id, awaits)
    return insert_new(tx, requests, jobs, public_ids.new_nonce(), actor, note)


def insert_new(
    tx: Vendor, requests: Sequence[Request], jobs: Sequence[NewJob], nonce: int, actor: str, note: str
) -> list[int]:
    ids = tx.insert(jobs, nonce, actor, note)
    at_a_gate = []
    expiries = {}
    for job_id, request, job in zip(ids, requests, jobs, strict=True):
        if _has_line_or_rate(request):
            at_a_gate.append(gates.Inserted(job_id, request, job))
        if job.terms.expires_at:
            expiries[job_id] = job.terms.expires_at
    if at_a_gate:
        gates.note_new(tx, at_a_gate)
    timers.set_at(tx, TimerKind.EXPIRY, expiries)
    if any(request.foreign for request in requests):
        _add_foreign_rows(tx, ids, requests, jobs)
    return ids


def _add_foreign_rows(tx: Vendor, ids: Sequence[int], requests: Sequence[Request], jobs: Sequence[NewJob]) -> None:
    aliases.add(tx, zip(ids, requests, strict=True))
    by_batch = defaultdict(list)
    for job_id, request, job in zip(ids, requests, jobs, strict=True):
        if request.foreign and request.foreign.group and job.terms.batch_id:
            by_batch[job.terms.batch_id].append(job_id)
    for batch_id, member_ids in by_batch.items():
        members.add(tx, batch_id, member_ids)


def needs_side_tables(request: Request) -> bool:
    is_unique = request.flow is not None and request.flow.unique is not None
    return is_unique or _has_line_or_rate(request) or request.expires is not None or request.foreign is not None


def new_jobs(
    tx: Vendor, requests: Sequence[Request], batch_id: int | None = None, awaits: str | None = None
) -> list[NewJob]:
    starts = [start_of(tx, request) for request in requests]
    due_now = [awaits is None and not start.is_later(tx) for start in starts]
    due_requests = [request for request, is_due in zip(requests, due_now, strict=True) if is_due]
    holds = iter(gates.holds_for(tx, due_requests))
    jobs = []
    batches_of_groups = groups.batches_for(tx, requests)
    for request, start, is_due, batch_of_group in zip(requests, starts, due_now, batches_of_groups, strict=True):
        hold = None
        if is_due:
            hold = next(holds)
            state = State.BLOCKED if hold else State.READY
        else:
            state = State.SCHEDULED if awaits is None else State.SUSPENDED
        expires_at = expiry_of(request.expires, start.not_before(tx.now)) if request.expires else None
        terms = _terms(request, state, hold, expires_at, batch_id or batch_of_group, awaits)
        jobs.append(NewJob(request.payload, terms, start.due, start.delay))
    return jobs


def expiry_of(expires: datetime | float | None, due: int) -> int | None:
    if isinstance(expires, datetime):
        return max(to_micros(expires), 1)  # 0 would read as no expiry
    return None if expires is None else due + round(expires * SECOND)


def start_of(tx: Vendor, request: Request) -> Start:
    quiet = round(request.debounce.quiet * SECOND) if request.debounce else 0
    if not isinstance(request.run_after, datetime):
        return Start(None, max(round(request.run_after * SECOND), quiet))
    due = to_micros(request.run_after)
    if quiet and due < tx.now + quiet:
        return Start(None, quiet)
    return Start(due, 0)


def _has_line_or_rate(request: Request) -> bool:
    return request.flow is not None and bool(request.flow.line or request.flow.rate)


def _terms(
    request: Request, state: State, hold: Hold | None, expires_at: int | None, batch_id: int | None, awaits: str | None
) -> JobTerms:
    policy = request.policy
    at_gate = gates.columns(request, hold)
    terms = JobTerms(
        task=request.task,
        queue=request.queue,
        priority=request.priority,
        key=request.key,
        backend=request.backend,
        max_attempts=request.max_attempts,
        provisional=request.provisional,
        known=request.known,
        on_crash=policy.on_crash,
        backoff_base=policy.backoff_base,
        backoff_max=policy.backoff_max,
        timeout=policy.timeout,
        on_timeout=policy.on_timeout,
        on_failure=policy.on_failure,
        gate=at_gate["gate"],
        gate_key=at_gate["gate_key"],
        flow_json=flow.encode(request.flow),
        expires_at=expires_at,
        meta_json=request.meta,
        tenant=tenants.in_meta(request.meta),
        hook_of=request.hook_of,
        batch_id=batch_id,
        awaits=awaits,
        state=state.value,
    )
    foreign = request.foreign
    if foreign is None:
        return terms
    on_end = foreign.on_end.encoded() if foreign.on_end else None
    return terms._replace(envelope=foreign.envelope, on_end=on_end, has_own_timeout=foreign.has_own_timeout)
