"""Enqueue ``on_failure`` tasks, in the transaction in which their jobs fail. Only rows are read, never code."""

from collections.abc import Sequence
from typing import NamedTuple

from queueops.rules.failures import hooks
from queueops.rules.states import Kind
from queueops.store.jobs.insert import insert
from queueops.store.records import Change, NewEvent
from queueops.store.vendors.base import Vendor


class _Failed(NamedTuple):
    task: str
    state: str
    hook: hooks.Hook


def enqueue_for(tx: Vendor, changes: Sequence[Change]) -> None:
    failed = {
        job.id: _Failed(job.task, values["state"], hooks.decode(job.on_failure))
        for job, values, _ in changes
        if job.on_failure and hooks.is_called_for(values.get("state"), values.get("reason"))
    }
    if not failed:
        return
    # A hook has no hook, or two tasks could enqueue each other for ever.
    sql = f"SELECT id, meta_json FROM {tx.jobs('')} WHERE id {tx.IN_IDS} AND hook_of IS NULL ORDER BY id"
    metas = dict(tx.fetch(sql, [tx.ids(failed)]))
    requests = [failed[job_id].hook.request(job_id, meta) for job_id, meta in metas.items()]
    hook_ids = insert(tx, requests, "on_failure", "")
    events = []
    for job_id, hook_id in zip(metas, hook_ids, strict=True):
        task, state, hook = failed[job_id]
        to_hook = f"Job {hook_id} runs {hook.task}."
        to_origin = f"Job {job_id}, {task}, is {state}."
        events.append(NewEvent(job_id, tx.now, Kind.HOOK_ENQUEUED, note=to_hook, detail=str(hook_id)))
        events.append(NewEvent(hook_id, tx.now, Kind.HOOK_OF, note=to_origin, detail=str(job_id)))
    if events:
        tx.add_events(events)
        tx.wake_workers()
