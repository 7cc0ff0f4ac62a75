"""What can be paused besides a queue, and the rules of a breaker."""

import json
from enum import StrEnum, auto
from typing import NamedTuple, Self
from uuid import UUID

from queueops.exceptions import InvalidJob
from queueops.rules import flow, options
from queueops.rules.failures.endings import Ending
from queueops.rules.states import State

FAILURES_TO_OPEN = 5  # different jobs, in a row
FIRST_WAIT = 5  # seconds from a breaker's opening to its first probe. It doubles with each probe that fails.
LONGEST_WAIT = 300

Tenant = str | int | UUID


class Scope(StrEnum):
    TASK = auto()
    TENANT = auto()
    BREAKER = auto()


class Target(NamedTuple):
    """The jobs of one task, one tenant or one breaker."""

    scope: str
    name: str

    @classmethod
    def of_task(cls, name: object) -> Self:
        return cls(Scope.TASK, options.task_name(name))

    @classmethod
    def of_tenant(cls, tenant: object) -> Self:
        is_an_id = isinstance(tenant, int | UUID) and not isinstance(tenant, bool)
        if not (is_an_id or isinstance(tenant, str)):
            raise InvalidJob(f"A tenant is given as its jobs' meta has it, and not as a {type(tenant).__name__}.")
        return cls(Scope.TENANT, options.name("The tenant", str(tenant), 255))

    @property
    def key(self) -> str:
        """The ``gate_key`` of the jobs that it holds."""
        return flow.fitted(f"{self.scope}:{self.name}")

    def __str__(self) -> str:
        return f"{self.scope} {self.name}"


def is_of_a_breaker(key: str) -> bool:
    return key.startswith(f"{Scope.BREAKER}:")


def tenant_in(meta: str | None) -> str | None:
    """The tenant in a job's stored meta, as text."""
    if not meta or '"tenant"' not in meta:
        return None
    tenant = json.loads(meta).get("tenant")
    return None if tenant is None else str(tenant)


def pause_keys(task: str, meta: str | None) -> list[str]:
    """The keys of the pauses that would hold a job."""
    tenant = tenant_in(meta)
    keys = [Target(Scope.TASK, task).key]
    return keys if tenant is None else [*keys, Target(Scope.TENANT, tenant).key]


class Verdict(StrEnum):
    """What an attempt says about the service behind a breaker."""

    WORKS = auto()
    FAILS = auto()
    NOTHING = auto()


def verdict_on(ending: Ending, state: State, on_timeout: str | None) -> Verdict:
    """Only a failure of the kind that is retried counts. Any other is about its job, or about a worker."""
    if state in (State.COMPLETED, State.SUSPENDED):
        return Verdict.WORKS
    is_retried_kind = ending is Ending.ERROR or (ending is Ending.TIMEOUT and not on_timeout)
    return Verdict.FAILS if is_retried_kind else Verdict.NOTHING
