"""Put the deployed code's options on a job's row as it is claimed: its enqueuer may have had other code, or none."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from django.db import transaction

from queueops.exceptions import InvalidJob
from queueops.rules.options import Limit, Policy
from queueops.store import transitions
from queueops.store.records import Candidate, Change
from queueops.store.vendors.base import Vendor


class Declared(Protocol):
    """What the worker's own code says about a task."""

    @property
    def policy(self) -> Policy: ...
    @property
    def max_attempts(self) -> int: ...
    @property
    def limit_size(self) -> int | None: ...
    def limit_for(self, payload: str, *, strict: bool) -> Limit | None: ...


def adopt(tx: Vendor, candidates: Sequence[Candidate], find: Callable[[str], Declared | None]) -> dict[int, Candidate]:
    """Returns the candidates that changed, by id."""
    declared = {name: task for name in {each.job.task for each in candidates} if (task := find(name))}
    terms = {name: (task.limit_size, task.policy) for name, task in declared.items()}
    changes, adopted = [], {}
    for candidate in candidates:
        if not (task := declared.get((job := candidate.job).task)):
            continue
        outdated = candidate.provisional or (job.limit_size, job.policy) != terms[job.task]
        if not (outdated or job.limit_size):
            continue
        # The row cannot say which max_running_by made its key, so the key is worked out every time.
        limit = job.limit
        with suppress(InvalidJob), _contained(tx):
            limit = task.limit_for(candidate.payload, strict=not outdated)
        if outdated or limit != job.limit:
            values = _declared_values(candidate, task, limit)
            changes.append(Change(job, {**values, "provisional": False}))
            adopted[job.id] = candidate._replace(job=job._replace(**values))
    transitions.apply(tx, changes)
    return adopted


def _declared_values(candidate: Candidate, task: Declared, limit: Limit | None) -> dict[str, Any]:
    job = candidate.job
    return task.policy._asdict() | {
        "limit_key": limit.key if limit else None,
        "limit_size": limit.size if limit else None,
        "max_attempts": max(task.max_attempts, job.attempts + 1) if candidate.provisional else job.max_attempts,
    }


@contextmanager
def _contained(tx: Vendor) -> Iterator[None]:
    """Give each query of a user's function a savepoint, so that one which fails cannot break the claim."""

    def in_savepoint(execute: Callable[..., Any], *statement: Any) -> Any:
        wrappers.remove(in_savepoint)  # the savepoint's own statements need none
        try:
            with transaction.atomic(tx.connection.alias):
                return execute(*statement)
        finally:
            wrappers.append(in_savepoint)

    wrappers = tx.connection.execute_wrappers
    with tx.connection.execute_wrapper(in_savepoint):
        yield
