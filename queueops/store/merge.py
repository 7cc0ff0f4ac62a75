"""Enqueue unique requests: one whose value a waiting job holds is merged into that job."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from queueops.fields import SECOND
from queueops.rules import flow
from queueops.rules.requests import Request
from queueops.rules.states import WAITING, Kind, State
from queueops.store import expiry, gates, insert, transitions, unique_values, waiting
from queueops.store.records import Change, JobRow, NewEvent
from queueops.store.vendors.base import Vendor


def insert_or_merge(
    tx: Vendor, requests: Sequence[Request], store: Callable[[list[Request]], list[int]], actor: str, note: str
) -> list[int]:
    """The id for each request. ``store`` makes new jobs, in the order of its requests."""
    digests = [request.flow and request.flow.unique for request in requests]
    holders = unique_values.lock(tx, {digest for digest in digests if digest})
    jobs = tx.lock_jobs(set(holders.values()) - unique_values.asked_for(tx, holders.values()), wait=True)
    holders = {digest: i for digest, i in holders.items() if i in jobs and _takes_merges(jobs[i], tx.now)}

    new, later, taken = [], defaultdict(list), set(holders)
    for position, digest in enumerate(digests):
        if digest in taken:
            later[digest].append(requests[position])
            continue
        new.append(position)
        if digest:
            taken.add(digest)
    ids = dict(zip(new, store([requests[position] for position in new]), strict=True))
    added = {digest: job_id for position, job_id in ids.items() if (digest := digests[position])}
    unique_values.assign(tx, added)
    holders |= added
    jobs |= tx.lock_jobs([added[digest] for digest in later if digest in added], wait=True)
    _merge(tx, {jobs[holders[digest]]: merged for digest, merged in later.items()}, actor, note)
    return [holders[digest] if digest else ids[position] for position, digest in enumerate(digests)]


def _takes_merges(job: JobRow, now: int) -> bool:
    return job.state in WAITING and not job.worker and not expiry.is_expired(job, now)


def _merge(tx: Vendor, merged: Mapping[JobRow, Sequence[Request]], actor: str, note: str) -> None:
    if not merged:
        return
    sql = f"SELECT id, enqueued_at FROM {tx.jobs('')} WHERE id {tx.IN_IDS} {tx.FOR_UPDATE}"
    debounced = [job.id for job, requests in merged.items() if requests[-1].debounce]
    enqueued = dict(tx.fetch(sql, [tx.ids(debounced)])) if debounced else {}
    events = {job: NewEvent(job.id, tx.now, Kind.MERGED, actor=actor, note=note) for job in merged}
    tx.add_events([events[job] for job, requests in merged.items() for _ in requests[1:]])
    changes = [
        Change(job, _merged_values(job, requests[-1], enqueued, tx.now), events[job])
        for job, requests in merged.items()
    ]
    transitions.apply(tx, changes)
    # Workers step over a locked job, so under a stream of enqueues they would never promote it or let it through.
    if due := [job for change in changes if (job := change.after).run_after <= tx.now]:
        waiting.place(tx, [job for job in due if job.state != State.READY])
        tx.wake_workers()


def _merged_values(job: JobRow, request: Request, enqueued: Mapping[int, int], now: int) -> dict[str, Any]:
    values: dict[str, Any] = {"payload": request.payload, "meta_json": request.meta}
    due = job.run_after
    if request.debounce:
        quiet, most = (round(seconds * SECOND) for seconds in request.debounce)
        due = max(due, min(now + quiet, enqueued[job.id] + most))
    if due != job.run_after and due > now:
        values |= {"state": State.SCHEDULED, "run_after": due, "changed_at": now}
    # The newer arguments may belong to another line, rate or limit. So the gates must see it afresh.
    if request.flow != job.flow:
        values |= {"state": State.SCHEDULED, "changed_at": now, "flow_json": flow.encode(request.flow)}
        values["limit_key"], values["limit_size"] = gates.key_columns(request)
    # The job now stands for both enqueues, so it lasts as long as either would.
    if job.expires_at:
        expires_at = insert.expiry_of(request.expires, max(due, now))
        values["expires_at"] = expires_at and max(expires_at, job.expires_at)
    return values
