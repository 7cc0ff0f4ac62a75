"""Put the deployed code's options on a job's row as it is claimed: its enqueuer may have had other code, or none."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, Protocol

from queueops.rules import flow
from queueops.rules.flow import Flow
from queueops.rules.flow_keys import FlowKeys
from queueops.rules.options import Limit, Policy
from queueops.store import gates, insert, transitions
from queueops.store.records import Candidate, Change, JobRow
from queueops.store.vendors.base import Vendor


class Declared(Protocol):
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


def lacks_keys(task: Declared, job: JobRow) -> bool:
    """Whether the job lacks a value that only one of its task's ``_by`` functions can give."""
    lacks_limit = task.limit_is_split and task.limit_of_stored(job.limit) is None
    return lacks_limit or task.flow_keys.are_missing_from(job.flow)


def adopt(tx: Vendor, candidates: Sequence[Candidate], find: Callable[[str], Declared | None]) -> dict[int, Candidate]:
    """Returns the candidates that changed, by id. One that lacks keys is now blocked: no claim calls a function."""
    declared = {name: task for name in {each.job.task for each in candidates} if (task := find(name))}
    terms = {name: (task.limit_size, task.policy) for name, task in declared.items()}
    changes, adopted = [], {}
    for candidate in candidates:
        if not (task := declared.get((job := candidate.job).task)):
            continue
        if candidate.backend not in (None, task.backend):  # It was enqueued with another backend's options.
            continue
        outdated = candidate.provisional or (job.limit_size, job.policy) != terms[job.task]
        if not (outdated or job.limit_size or job.flow_json or task.flow_keys.used):
            continue
        limit = task.limit_of_stored(job.limit)
        flow_json = flow.encode(task.flow_keys.applied_to(job.flow, limit))
        set_aside = lacks_keys(task, job)
        if outdated or set_aside or (limit, flow_json) != (job.limit, job.flow_json):
            values = _declared_values(candidate, task, limit, flow_json)
            if set_aside:
                values |= gates.waiting(tx, job, flow.KEYS_HOLD)
            changes.append(Change(job, {**values, "provisional": False}))
            adopted[job.id] = candidate._replace(job=job._replace(**values))
    transitions.apply(tx, changes)
    return adopted


def _declared_values(
    candidate: Candidate, task: Declared, limit: Limit | None, flow_json: str | None
) -> dict[str, Any]:
    job = candidate.job
    key, size = limit or (None, None)
    key, size = gates.key_columns(job._replace(limit_key=key, limit_size=size, flow_json=flow_json))
    values = task.policy._asdict() | {"limit_key": key, "limit_size": size, "flow_json": flow_json}
    if candidate.provisional:
        values["max_attempts"] = max(task.max_attempts, job.attempts + 1)
        due = max(job.run_after, candidate.enqueued_at)
        values["expires_at"] = job.expires_at or insert.expiry_of(task.expires, due)
    return values
