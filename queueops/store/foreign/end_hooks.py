"""Tell another library of the endings that its own code did not see, such as a crash or a cancel."""

from collections.abc import Mapping, Sequence
from typing import Any

from queueops.conf import config
from queueops.rules.failures.hooks import Hook
from queueops.rules.foreign import end_hook_of
from queueops.rules.options import Policy
from queueops.rules.states import Kind, State
from queueops.store.jobs.insert import insert
from queueops.store.records import Change, JobRow, NewEvent
from queueops.store.vendors.base import Vendor


def enqueue_for(tx: Vendor, changes: Sequence[Change]) -> None:
    ended = {job.id: (job, values["state"]) for job, values, _ in changes if job.on_end and _is_due(job, values)}
    for job_id in tx.without_end_hook.intersection(ended):
        del ended[job_id]
    if not ended:
        return

    sql = f"SELECT id, meta_json FROM {tx.jobs('')} WHERE id {tx.IN_IDS} ORDER BY id"
    metas = dict(tx.fetch(sql, [tx.ids(ended)]))
    requests = [_hook(ended[job_id][0]).request(job_id, meta) for job_id, meta in metas.items()]
    events = []
    for request, hook_id in zip(requests, insert(tx, requests, "", ""), strict=True):
        job, state = ended[request.hook_of or 0]
        to_hook = f"Job {hook_id} runs {request.task}."
        to_origin = f"Job {job.id}, {job.task}, is {state}."
        events.append(NewEvent(job.id, tx.now, Kind.HOOK_ENQUEUED, note=to_hook, detail=str(hook_id)))
        events.append(NewEvent(hook_id, tx.now, Kind.HOOK_OF, note=to_origin, detail=str(job.id)))
    tx.add_events(events)
    tx.wake_workers()


def _is_due(job: JobRow, values: Mapping[str, Any]) -> bool:
    """To discard a dead job is no second ending. To discard a quarantined one settles that it has failed."""
    state = values.get("state")
    if (job.state, state) == (State.QUARANTINED, State.CANCELLED):
        state = State.DEAD
    return job.state != State.DEAD and state in end_hook_of(job.on_end or "").states


def _hook(job: JobRow) -> Hook:
    """With stand-in options, which the worker that claims it replaces."""
    settings = config()
    return Hook(
        task=end_hook_of(job.on_end or "").task,
        queue=job.queue,
        priority=job.priority,
        max_attempts=settings.max_attempts,
        policy=Policy("retry", settings.backoff_base, settings.backoff_max, settings.timeout),
        delay=0,
        limit=None,
        backend=None,
        known=True,
    )
