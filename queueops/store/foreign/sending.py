"""Enqueue and cancel the jobs of another library, which knows them by their aliases."""

from collections.abc import Collection, Sequence

from queueops.models import JobAlias, StoredMemo
from queueops.rules.foreign import Memo, cancel_in_advance
from queueops.rules.requests import Request
from queueops.rules.states import WAITING, State
from queueops.store import db
from queueops.store.foreign import memos
from queueops.store.jobs import enqueue, enqueue_guard
from queueops.store.operator import orders
from queueops.store.operator.orders import Action, Order
from queueops.store.vendors.base import Vendor

_ADVANCE_CANCELS = (
    f"SELECT name, id, text FROM queueops_storedmemo WHERE name = %s AND part = '{cancel_in_advance('').part}'"
)


def send(requests: Sequence[Request]) -> None:
    """Enqueue in the caller's transaction."""
    for request in requests:
        enqueue_guard.check(request)
    db.write(insert)(requests)


def insert(tx: Vendor, requests: Sequence[Request], actor: str = "", note: str = "") -> list[int]:
    """Enqueue the requests, and cancel those whose cancel has come first. Returns the job's id for each."""
    job_ids = enqueue.insert_all(tx, requests, actor, note)
    by_name = {}
    for job_id, request in zip(job_ids, requests, strict=True):
        if request.foreign and request.foreign.aliases:
            by_name[request.foreign.aliases[0].name] = job_id
    carry_out_advance_cancels(tx, by_name)
    return job_ids


def carry_out_advance_cancels(tx: Vendor, jobs_by_name: dict[str, int]) -> None:
    if not jobs_by_name:
        return
    for name, memo_id, actor in tx.fetch_among(_ADVANCE_CANCELS, jobs_by_name):
        jobs = tx.lock_jobs([jobs_by_name[name]], wait=True).values()
        waiting = [job for job in jobs if job.state in WAITING]
        orders.apply(tx, waiting, Order(Action.CANCEL, actor, "That was asked for in advance."))
        tx.delete(StoredMemo, [memo_id])


@db.write
def cancel(tx: Vendor, kind: str, names: Collection[str], *, stop_running: bool, actor: str) -> None:
    """Cancel the waiting jobs with these aliases.

    Where a job runs on or has yet to be sent, the cancel is kept for its next attempt or its enqueue.
    """
    aliases = list(db.rows(JobAlias).filter(kind=kind, name__in=names).values_list("name", "job_id"))
    jobs = tx.lock_jobs({job_id for _, job_id in aliases}, wait=True)
    running = [job for job in jobs.values() if job.state == State.RUNNING and not job.cancel_requested]
    chosen = [job for job in jobs.values() if job.state in WAITING]
    if stop_running:
        chosen += running
    orders.carry_out(tx, chosen, Order(Action.CANCEL, actor, ""))

    running_on = set() if stop_running else {job.id for job in running}
    dealt_with = {name for name, job_id in aliases if job_id not in running_on}
    later = set(names) - dealt_with
    memos.put(tx, [Memo(cancel_in_advance(name), actor) for name in sorted(later)])
