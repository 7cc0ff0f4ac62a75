"""Enqueue unique requests: one for which a waiting job can stand is merged into that job."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from queueops.fields import SECOND
from queueops.rules import flow, tenants
from queueops.rules.flow import merging
from queueops.rules.flow.merging import Terms
from queueops.rules.requests import Request
from queueops.rules.states import WAITING, Kind, State
from queueops.store import transitions
from queueops.store.flow import expiry, gates, unique_values
from queueops.store.flow.gates import lines
from queueops.store.foreign import aliases
from queueops.store.jobs import insert, promotion
from queueops.store.records import Change, JobRow, NewEvent
from queueops.store.vendors.base import Vendor


class _Row(NamedTuple):
    """The columns that say what a stored job can stand for."""

    meta_json: str | None
    queue: str
    max_attempts: int
    run_after: int

    def terms(self, request: Request) -> Terms:
        return Terms(merging.owner_of(request, self.meta_json), self.queue, self.max_attempts, self.run_after)


@dataclass
class _Target:
    """A job that takes requests: a stored one, or one that the first of them will make."""

    row: _Row
    place: tuple[float, int]  # sorts as the job does in a line, where new jobs come after the stored ones
    job_id: int = 0
    merged: list[Request] = field(default_factory=list)


def insert_or_merge(
    tx: Vendor, requests: Sequence[Request], store: Callable[[list[Request]], list[int]], actor: str, note: str
) -> list[int]:
    """The id for each request. ``store`` makes new jobs, in the order of its requests."""
    requests = _under_their_digests(tx, requests)
    held = unique_values.lock(tx, set(filter(None, map(_digest, requests))))
    wanted_by_claims = unique_values.asked_for(tx, held.values())
    jobs = tx.lock_jobs(set(held.values()) - wanted_by_claims, wait=True)
    holders = _stored_targets(tx, held, jobs.values())
    targets, new = _choose_targets(tx, requests, holders)

    new_ids = store([request for request, _ in new])
    for (_, target), job_id in zip(new, new_ids, strict=True):
        target.job_id = job_id
    new_holders = {digest: target.job_id for digest, target in holders.items() if held.get(digest) != target.job_id}
    unique_values.assign(tx, new_holders)

    merged = {target.job_id: target.merged for target in targets if target.merged}
    jobs |= tx.lock_jobs(merged.keys() - jobs.keys(), wait=True)
    _merge(tx, {jobs[job_id]: later for job_id, later in merged.items()}, actor, note)
    return [target.job_id for target in targets]


def _stored_targets(tx: Vendor, held: Mapping[str, int], locked: Collection[JobRow]) -> dict[str, _Target]:
    """The locked jobs that still take merges, by the digest that each holds."""
    rows = _read(tx, [job.id for job in locked if _takes_merges(job, tx.now)], tx.FOR_UPDATE)
    return {
        digest: _Target(rows[job_id], place=(job_id, 0), job_id=job_id)
        for digest, job_id in held.items()
        if job_id in rows
    }


def _choose_targets(
    tx: Vendor, requests: Sequence[Request], holders: dict[str, _Target]
) -> tuple[list[_Target], list[tuple[Request, _Target]]]:
    """Returns each request's target, and the requests that make a new job, each with its target.

    ``holders`` is updated with the target that is to hold each digest from now on.
    """
    tails: dict[str, tuple[float, int]] = {}
    if holders:
        stored_tails = lines.tails(tx, set(filter(None, map(_line, requests))))
        tails = {line: (position, 0) for line, position in stored_tails.items()}

    targets: list[_Target] = []
    new: list[tuple[Request, _Target]] = []
    for request in requests:
        digest = _digest(request)
        line = _line(request)
        wanted = _terms(tx, request)
        target = holders.get(digest)
        # Behind a later job of its line, the request would take effect before that job instead of after it.
        is_last = target is not None and target.place >= tails.get(line, target.place)
        if target and is_last and target.row.terms(request).can_stand_for(wanted):
            target.merged.append(request)
        else:
            row = _Row(request.meta, request.queue, request.max_attempts, wanted.due)
            target = _Target(row, (math.inf, len(new)))
            new.append((request, target))
        if digest:
            holders[digest] = target
        if line:
            tails[line] = target.place
        targets.append(target)
    return targets, new


def _under_their_digests(tx: Vendor, requests: Sequence[Request]) -> list[Request]:
    """The requests, each unique one with the digest under which to look for its job. The job is checked once locked."""
    unique = {position: request for position, request in enumerate(requests) if _digest(request)}
    terms = {position: _terms(tx, request) for position, request in unique.items()}
    digests = {position: merging.digest_of(request, terms[position]) for position, request in unique.items()}
    former = {position: merging.former_digests(request) - {digests[position]} for position, request in unique.items()}
    held = unique_values.look_up(tx, set().union(*former.values()))
    rows = _read(tx, held.values(), "")
    found = list(requests)
    for position, request in unique.items():
        for digest in former[position] & held.keys():
            row = rows.get(held[digest])
            if row and row.terms(request).can_stand_for(terms[position]):
                digests[position] = digest
        assert request.flow
        found[position] = request._replace(flow=request.flow._replace(unique=digests[position]))
    return found


def _terms(tx: Vendor, request: Request) -> Terms:
    due = insert.start_of(tx, request).not_before(tx.now)
    soonest = tx.now
    if request.debounce:
        soonest += round(request.debounce.quiet * SECOND)
    owner = merging.owner_of(request, request.meta)
    return Terms(owner, request.queue, request.max_attempts, due, delayed=due > soonest)


def _read(tx: Vendor, ids: Collection[int], locking: str) -> dict[int, _Row]:
    if not ids:
        return {}
    sql = f"SELECT id, {', '.join(_Row._fields)} FROM {tx.jobs('')} WHERE id {tx.IN_IDS} {locking}"
    return {job_id: _Row(*columns) for job_id, *columns in tx.fetch(sql, [tx.ids(ids)])}


def _digest(request: Request) -> str:
    return (request.flow and request.flow.unique) or ""


def _line(request: Request) -> str:
    return (request.flow and request.flow.line) or ""


def _takes_merges(job: JobRow, now: int) -> bool:
    return job.state in WAITING and not job.worker and not expiry.is_expired(job, now)


def _merge(tx: Vendor, merged: Mapping[JobRow, Sequence[Request]], actor: str, note: str) -> None:
    if not merged:
        return
    sql = f"SELECT id, enqueued_at FROM {tx.jobs('')} WHERE id {tx.IN_IDS} {tx.FOR_UPDATE}"
    debounced = [job.id for job, requests in merged.items() if requests[-1].debounce]
    enqueued = dict(tx.fetch(sql, [tx.ids(debounced)])) if debounced else {}
    events = {job: NewEvent(job.id, tx.now, Kind.MERGED, actor=actor, note=note) for job in merged}
    # Every request gets an event. One for each job is written with the job's change.
    tx.add_events([events[job] for job, requests in merged.items() for _ in requests[1:]])
    changes = [
        Change(job, _merged_values(job, requests, enqueued, tx.now), events[job]) for job, requests in merged.items()
    ]
    transitions.apply(tx, changes)
    aliases.add(tx, [(job.id, request) for job, requests in merged.items() for request in requests])
    # Workers step over a locked job, so under a stream of enqueues they would never promote it or let it through.
    changed = [change.after for change in changes]
    due = [job for job in changed if job.run_after <= tx.now]
    if due:
        promotion.place(tx, [job for job in due if job.state != State.READY])
        tx.wake_workers()


def _merged_values(job: JobRow, requests: Sequence[Request], enqueued: Mapping[int, int], now: int) -> dict[str, Any]:
    request = requests[-1]
    values: dict[str, Any] = {"payload": request.payload, "meta_json": request.meta}
    values["tenant"] = tenants.in_meta(request.meta)  # It differs only where a middleware has made it incidental.
    if request.foreign:
        values["envelope"] = request.foreign.envelope
    values["priority"] = max(job.priority, *(each.priority for each in requests))
    due = job.run_after
    if request.debounce:
        quiet = round(request.debounce.quiet * SECOND)
        most = round(request.debounce.most * SECOND)
        due = max(due, min(now + quiet, enqueued[job.id] + most))
    if due != job.run_after and due > now:
        values |= {"state": State.SCHEDULED, "run_after": due, "changed_at": now}
    # The newer arguments may belong to another line, rate or limit. So the gates must see it afresh.
    if request.flow != job.flow:
        values |= {"state": State.SCHEDULED, "changed_at": now, "flow_json": flow.encode(request.flow)}
        values |= gates.columns(request)
    # The job now stands for all the enqueues, so it lasts as long as any would.
    if job.expires_at:
        ends = [insert.expiry_of(each.expires, max(due, now)) or 0 for each in requests]
        values["expires_at"] = max(job.expires_at, *ends) if all(ends) else None
    return values
