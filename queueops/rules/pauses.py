"""What can be paused besides a queue, and the rules of a breaker."""

from enum import StrEnum, auto
from typing import NamedTuple, Self

from queueops.rules import flow, options, tenants
from queueops.rules.failures.endings import Ending
from queueops.rules.states import State

FAILURES_TO_OPEN = 5  # different jobs, in a row
FIRST_WAIT = 5  # seconds from a breaker's opening to its first probe. It doubles with each probe that fails.
LONGEST_WAIT = 300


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
        return cls(Scope.TENANT, str(tenants.checked(tenant)))

    @property
    def key(self) -> str:
        """The ``gate_key`` of the jobs that it holds."""
        return flow.fitted(f"{self.scope}:{self.name}")

    def __str__(self) -> str:
        return f"{self.scope} {self.name}"


def is_of_a_breaker(key: str) -> bool:
    return key.startswith(f"{Scope.BREAKER}:")


def pause_keys(task: str, tenant: str) -> list[str]:
    """The keys of the pauses that would hold a job."""
    keys = [Target(Scope.TASK, task).key]
    return [*keys, Target(Scope.TENANT, tenant).key] if tenant else keys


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
