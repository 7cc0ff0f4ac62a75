"""Work out the limit, line and rate of jobs that were enqueued without them: by name, or before a deploy added them.

That calls a project's functions. So a claim only sets such a job aside, and this chore calls them outside any
transaction, where neither a claim nor a heartbeat waits for them.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from django.db.models import Q

from queueops.exceptions import InvalidJob
from queueops.models import Job
from queueops.rules import flow, served_queues
from queueops.rules.flow import Flow, GateName
from queueops.rules.states import WAITING, Reason, State
from queueops.store import db, transitions
from queueops.store.attempts.adoption import DeployedTask, lacks_keys
from queueops.store.flow import gates
from queueops.store.jobs import unstarted
from queueops.store.jobs.unstarted import Unstarted
from queueops.store.records import Candidate, Change, JobRow
from queueops.store.vendors.base import Vendor

ACTOR = "flow control"
_AT_ONCE = 100
_LONGEST_STEP = 1  # seconds

Call = Callable[[DeployedTask, Candidate], Flow]


class TookTooLong(InvalidJob):
    """A ``_by`` function has not returned in time."""


class _WorkedOut(NamedTuple):
    was: str | None  # the job's `flow_json` as it was read
    found: Flow | InvalidJob


def call_here(task: DeployedTask, candidate: Candidate) -> Flow:
    return task.flow_of_stored(candidate.payload, candidate.meta_json, candidate.job.flow)


def work_out(
    declared: Callable[[str], DeployedTask | None], queues: Sequence[str] = (), call: Call = call_here
) -> Iterator[list[Unstarted]]:
    """Work out the missing keys. Yields after each short step the jobs that are dead because a function failed."""
    ids = _to_work_out(declared, queues)
    for start in range(0, len(ids), _AT_ONCE):
        with db.read() as tx:
            candidates = tx.candidates("", f"id {tx.IN_IDS} ORDER BY id", [tx.ids(ids[start : start + _AT_ONCE])])
        flows = {}
        began = time.monotonic()
        for each in candidates:
            found = _flow_of(each, declared(each.job.task), call)
            flows[each.job.id] = _WorkedOut(each.job.flow_json, found)
            if isinstance(found, InvalidJob) or time.monotonic() - began > _LONGEST_STEP:
                yield _store(flows)
                flows = {}
                began = time.monotonic()
        yield _store(flows)


def with_split_limits(tasks: Sequence[str], queues: Sequence[str]) -> list[int]:
    """The waiting jobs of these tasks, roughly in the order in which they will start."""
    ids: list[int] = []
    with db.read() as tx:
        for state in (State.READY, State.BLOCKED, State.SCHEDULED, State.SUSPENDED):
            served = served_queues.among(queues, tx.distinct("census", state, "queue"))
            jobs = db.rows(Job).filter(state=state, queue__in=served, task__in=tasks)
            ids += sorted(jobs.values_list("id", flat=True))
    return ids


def renew_limits(declared: Callable[[str], DeployedTask | None], ids: list[int], call: Call) -> list[Unstarted]:
    """Work out the limits of the first few of these jobs afresh, and take those jobs off the list.

    A row cannot say which ``max_running_by`` made its key, and a deploy may have changed that function.
    """
    with db.read() as tx:
        candidates = tx.candidates("", f"id {tx.IN_IDS}", [tx.ids(ids[:_AT_ONCE])])
    found = {candidate.job.id: candidate for candidate in candidates}
    flows: dict[int, _WorkedOut] = {}
    began = time.monotonic()
    done = 0
    for job_id in ids[:_AT_ONCE]:
        if time.monotonic() - began > _LONGEST_STEP:
            break
        done += 1
        candidate = found.get(job_id)
        if candidate is None:
            continue
        job = candidate.job
        task = declared(job.task)
        if not task or job.state not in WAITING or lacks_keys(task, job):
            continue
        try:
            renewed = call(task, candidate)
        except TookTooLong as error:
            flows[job_id] = _WorkedOut(job.flow_json, error)
        except InvalidJob:
            continue  # The job has a key, which is better than none.
        else:
            if renewed.limit != job.limit:
                flows[job_id] = _WorkedOut(job.flow_json, renewed)
    ended = _store(flows) if flows else []
    del ids[:done]
    return ended


def _to_work_out(declared: Callable[[str], DeployedTask | None], queues: Sequence[str]) -> list[int]:
    """The jobs that were set aside and their tasks' other jobs without keys, by id, so that none is overtaken."""
    with db.read() as tx:
        if not tx.count("gated", "state = 'blocked' AND gate = %s", [GateName.KEYS.value], 1):
            return []
        aside = db.rows(Job).filter(state=State.BLOCKED, gate=GateName.KEYS)
        if queues:
            aside = aside.filter(queue__in=served_queues.among(queues, tx.distinct("census", State.BLOCKED, "queue")))
        after_deploy = set(aside.filter(known=True, hook_of=None).values_list("task", flat=True))
        ids: set[int] = set()
        for name in set(aside.values_list("task", flat=True)):
            if task := declared(name):
                ids.update(_lacking_keys(tx, name, task, name in after_deploy))
        ids.update(aside.values_list("id", flat=True))  # last, since claims go on setting jobs aside
    return sorted(ids)


def _lacking_keys(tx: Vendor, name: str, task: DeployedTask, after_deploy: bool) -> Iterator[int]:
    """The ids of the task's jobs that lack keys.

    Only a deploy leaves held and running jobs without keys. Enqueues by name go on, and must not scan those.
    """
    states = (*WAITING, State.RUNNING) if after_deploy else (State.SCHEDULED, State.READY)
    for state in states:
        queues = list(tx.distinct("census", state, "queue"))
        jobs = db.rows(Job).filter(state=state, queue__in=queues, task=name)
        if not after_deploy:  # Such a job has no flow at all, or only the limit that a failure hook brings along.
            jobs = jobs.filter(Q(flow_json=None) | Q(hook_of__isnull=False))
        for job_id, text in jobs.values_list("id", "flow_json"):
            if task.flow_keys.are_missing_from(flow.decode(text) if text else None):
                yield job_id


def _flow_of(candidate: Candidate, task: DeployedTask | None, call: Call) -> Flow | InvalidJob:
    """The job's flow with its keys, or the error from the function that should give one.

    A job whose task has no such function, or is not known here, goes back to the claims as it is.
    """
    job = candidate.job
    if not (task and lacks_keys(task, job)):
        return job.flow or Flow()
    try:
        return call(task, candidate)
    except InvalidJob as error:
        return error


@db.write
def _store(tx: Vendor, flows: Mapping[int, _WorkedOut]) -> list[Unstarted]:
    """Store what has been worked out for each job, unless its flow has changed since. Returns the jobs made dead."""
    changes = []
    refused = []
    for job in tx.lock_jobs(flows, wait=True).values():
        was, found = flows[job.id]
        if job.state not in (*WAITING, State.RUNNING) or job.flow_json != was:
            continue
        if job.state == State.RUNNING:  # The job takes its place in its line, and goes on counting under its limit.
            if isinstance(found, Flow):
                changes.append(Change(job, {"flow_json": flow.encode(found._replace(limit=job.limit))}))
        elif isinstance(found, InvalidJob):
            refused.append((job, State.DEAD, str(found)))
        elif flow.encode(found) != was or job.gate == GateName.KEYS:
            changes.append(Change(job, _with_keys(job, found, tx.now)))
    transitions.apply(tx, changes)
    tx.wake_workers()
    return unstarted.end(tx, refused, Reason.ERROR, ACTOR)


def _with_keys(job: JobRow, found: Flow, now: int) -> dict[str, object]:
    """The job's new column values. The gates see the job when it is promoted: for a due job, at the next claim."""
    text = flow.encode(found)
    values = {"flow_json": text, **gates.columns(job._replace(flow_json=text))}
    if job.state == State.SUSPENDED:
        return values
    return values | {"state": State.SCHEDULED, "changed_at": now}
