"""Enqueue ``on_failure`` and ``on_cancel`` tasks, in the transaction in which their jobs end.

Only rows are read, never code.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from queueops.rules.failures import hooks
from queueops.rules.failures.hooks import Hook, Status
from queueops.rules.states import Kind, State
from queueops.store.jobs.insert import insert
from queueops.store.records import Change, JobRow, NewEvent
from queueops.store.vendors.base import Vendor


def enqueue_for(tx: Vendor, changes: Sequence[Change]) -> None:
    by_option: dict[str, dict[int, JobRow]] = defaultdict(dict)
    for change in changes:
        if change.job.on_failure and "state" in change.values:
            ended = change.after
            option = _called_for(change.job, ended)
            if option:
                by_option[option][ended.id] = ended
    for option, jobs in by_option.items():
        _enqueue(tx, option, jobs)


def cancel_would_call(job: JobRow) -> bool:
    """Whether a cancel of this unfinished job would enqueue its ``on_cancel``."""
    return bool(job.on_failure and _called_for(job, job._replace(state=State.CANCELLED, reason="")))


def _called_for(before: JobRow, after: JobRow) -> str | None:
    # A job names a worker from its first claim on, unless it was prefetched and given back.
    return hooks.decode(before.on_failure).called_for(
        Status(before.state, before.reason), Status(after.state, after.reason), has_started=bool(after.worker)
    )


def _enqueue(tx: Vendor, option: str, jobs: Mapping[int, JobRow]) -> None:
    # A hook has no hook, or two tasks could enqueue each other for ever.
    sql = f"SELECT id, meta_json FROM {tx.jobs('')} WHERE id {tx.IN_IDS} AND hook_of IS NULL ORDER BY id"
    metas = dict(tx.fetch(sql, [tx.ids(jobs)]))
    requests = []
    for job_id, meta in metas.items():
        hook: Hook = getattr(hooks.decode(jobs[job_id].on_failure), option)
        requests.append(hook.request(job_id, meta))
    hook_ids = insert(tx, requests, option, "")
    events = []
    for job_id, request, hook_id in zip(metas, requests, hook_ids, strict=True):
        job = jobs[job_id]
        to_hook = f"Job {hook_id} runs {request.task}."
        to_origin = f"Job {job_id}, {job.task}, is {job.state}."
        events.append(NewEvent(job_id, tx.now, Kind.HOOK_ENQUEUED, note=to_hook, detail=str(hook_id)))
        events.append(NewEvent(hook_id, tx.now, Kind.HOOK_OF, note=to_origin, detail=str(job_id)))
    if events:
        tx.add_events(events)
        tx.wake_workers()
