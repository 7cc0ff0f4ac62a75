"""Put the deployed code's options on a job's row as it is claimed: its enqueuer may have had other code, or none."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, Protocol

from queueops.rules import flow
from queueops.rules.flow import Flow, GateName, Hold
from queueops.rules.flow.flow_keys import FlowKeys
from queueops.rules.options import Limit, Policy
from queueops.store import transitions
from queueops.store.flow import gates
from queueops.store.jobs import insert
from queueops.store.records import Candidate, Change, JobRow
from queueops.store.vendors.base import Vendor


class DeployedTask(Protocol):
    """What the worker's own code says about a task."""

    @property
    def backend(self) -> str | None: ...
    @property
    def policy(self) -> Policy: ...
    @property
    def max_attempts(self) -> int: ...
    @property
    def limit_size(self) -> int | None: ...
    @property
    def flow_keys(self) -> FlowKeys: ...
    @property
    def expires(self) -> datetime | float | None: ...
    @property
    def limit_is_split(self) -> bool: ...
    def limit_of_stored(self, stored: Limit | None) -> Limit | None: ...
    def flow_of_stored(self, payload: str, meta: str | None, stored: Flow | None) -> Flow: ...


def lacks_keys(task: DeployedTask, job: JobRow) -> bool:
    """Whether the job lacks a value that only one of its task's ``_by`` functions can give."""
    lacks_limit = task.limit_is_split and task.limit_of_stored(job.limit) is None
    return lacks_limit or task.flow_keys.are_missing_from(job.flow)


def adopt(
    tx: Vendor, candidates: Sequence[Candidate], find: Callable[[str], DeployedTask | None]
) -> dict[int, Candidate]:
    """Give the candidates their deployed options, and return those that changed, by id.

    A job that lacks keys is now blocked, because a claim never calls a project's ``_by`` function.
    """
    declared = {}
    for name in {candidate.job.task for candidate in candidates}:
        task = find(name)
        if task:
            declared[name] = task
    policies = {name: task.policy for name, task in declared.items()}
    with_flow = {name for name, task in declared.items() if task.flow_keys.used or task.limit_size}
    changes = []
    adopted = {}
    for candidate in candidates:
        job = candidate.job
        task = declared.get(job.task)
        if task is None:
            continue
        if candidate.backend not in (None, task.backend):  # The job was enqueued with another backend's options.
            continue
        policy = policies[job.task]
        if candidate.has_own_timeout:
            policy = policy._replace(timeout=job.timeout)
        outdated = candidate.provisional or job.policy != policy
        if not (outdated or job.flow_json or job.task in with_flow):
            continue
        limit = task.limit_of_stored(job.limit)
        flow_json = flow.encode(task.flow_keys.applied_to(job.flow, limit))
        set_aside = lacks_keys(task, job)
        if not (outdated or set_aside or flow_json != job.flow_json):
            continue
        values = _declared_values(candidate, task, policy, flow_json)
        if set_aside:
            values |= gates.waiting(tx, job._replace(**values), Hold(GateName.KEYS.value, job.task))
        changes.append(Change(job, {**values, "provisional": False}))
        adopted[job.id] = candidate._replace(job=job._replace(**values))
    transitions.apply(tx, changes)
    return adopted


def _declared_values(candidate: Candidate, task: DeployedTask, policy: Policy, flow_json: str | None) -> dict[str, Any]:
    job = candidate.job
    values = policy._asdict() | {"flow_json": flow_json}
    values |= gates.columns(job._replace(flow_json=flow_json))
    if candidate.provisional:
        values["max_attempts"] = max(task.max_attempts, job.attempts + 1)
        due = max(job.run_after, candidate.enqueued_at)
        values["expires_at"] = job.expires_at or insert.expiry_of(task.expires, due)
    return values
