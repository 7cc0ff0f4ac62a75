"""Work out the line and the rate of jobs that were enqueued without them: by name, or before a deploy added them.

That calls a project's functions. So a claim only sets such a job aside, and this chore calls them outside any
transaction, where neither a claim nor a heartbeat waits for them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

from queueops.exceptions import InvalidJob
from queueops.models import Job
from queueops.rules import flow
from queueops.rules.flow import KEYS_HOLD, Flow
from queueops.rules.states import WAITING, Reason, State
from queueops.store import db, gates, transitions, unstarted
from queueops.store.adoption import Declared
from queueops.store.records import Candidate, Change
from queueops.store.unstarted import Unstarted
from queueops.store.vendors.base import Vendor

ACTOR = "flow control"
_BATCH = 100
_NOT_HELD = (State.READY, State.SCHEDULED)


def work_out(declared: Callable[[str], Declared | None], queues: Sequence[str] = ()) -> Iterator[list[Unstarted]]:
    """Yields after each short step the jobs that it has made dead, because a function failed on them."""
    with db.read() as tx:
        if not tx.count("limited", "state = 'blocked' AND limit_key = %s", [KEYS_HOLD], 1):
            return
        aside = db.rows(Job).filter(state=State.BLOCKED, limit_key=KEYS_HOLD)
        aside = aside.filter(queue__in=queues) if queues else aside
        found = list(aside.values_list("id", "queue", "task"))
        ids = {job_id for job_id, _, _ in found}
        # Their task's other jobs go along, in the order of their ids, so that none is overtaken in its line.
        for queue, task in {(queue, task) for _, queue, task in found if declared(task)}:
            others = db.rows(Job).filter(state__in=_NOT_HELD, queue=queue, task=task, flow_json=None)
            ids.update(others.values_list("id", flat=True))
        ids.update(aside.filter(id__lt=max(ids, default=0)).values_list("id", flat=True))  # set aside meanwhile
    in_order = sorted(ids)
    for start in range(0, len(in_order), _BATCH):
        with db.read() as tx:
            read = tx.candidates("", f"id {tx.IN_IDS}", [tx.ids(in_order[start : start + _BATCH])])
        yield _store({each.job.id: (each.job.flow_json, _flow_of(each, declared(each.job.task))) for each in read})


def _flow_of(candidate: Candidate, task: Declared | None) -> Flow | InvalidJob:
    """A job whose task has no such function, or is not known here, goes back to the claims as it is."""
    stored = candidate.job.flow or Flow()
    if not (task and task.flow_keys.are_missing_from(stored)):
        return stored
    try:
        worked_out = task.flow_of_stored(candidate.payload, candidate.meta_json)
    except InvalidJob as error:
        return error
    return worked_out._replace(line=stored.line or worked_out.line, unique=stored.unique)


@db.write
def _store(tx: Vendor, flows: Mapping[int, tuple[str | None, Flow | InvalidJob]]) -> list[Unstarted]:
    """By id: each job's ``flow_json`` as it was read, and what has been worked out."""
    changes, refused = [], []
    for job in tx.lock_jobs(flows, wait=True).values():
        was, found = flows[job.id]
        if job.state not in WAITING or job.flow_json != was:
            continue
        if isinstance(found, InvalidJob):
            refused.append((job, State.DEAD, str(found)))
        elif (text := flow.encode(found)) != was or job.limit_key == KEYS_HOLD:
            key, size = gates.key_columns(job._replace(flow_json=text))
            # The gates see it when it is promoted, which for a due job is at the next claim.
            values = {"state": State.SCHEDULED, "changed_at": tx.now, "limit_key": key, "limit_size": size}
            changes.append(Change(job, values | {"flow_json": text}))
    transitions.apply(tx, changes)
    tx.wake_workers()
    return unstarted.end(tx, refused, Reason.ERROR, ACTOR)
