"""The options of ``@task``, and which of them make sense together."""

import difflib
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, ParamSpec, Protocol, TypedDict, TypeVar

from asgiref.sync import iscoroutinefunction

from queueops.exceptions import InvalidJob
from queueops.rules import flow, options
from queueops.rules.schedules import timing

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)

Duration = float | timedelta
ExceptionTypes = type[BaseException] | Sequence[type[BaseException]]
HOOKS = ("on_failure", "on_cancel")  # the options that take a task


class HookTask(Protocol):
    """A task that can be enqueued with ``job_id=`` alone."""

    def prepare(self, *, job_id: int) -> object: ...


class DjangoTask(Protocol[P, R_co]):
    """A task of ``django.tasks``, or of its backport."""

    @property
    def module_path(self) -> str: ...
    def call(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


def is_django_task(value: object) -> bool:
    return hasattr(type(value), "module_path")


class Options(TypedDict, total=False):
    """What ``@task`` takes. An option left out follows ``settings.QUEUEOPS``.

    For ``timeout`` and ``keep``, None means no limit.
    """

    name: str
    queue_name: str
    priority: int
    max_attempts: int
    backoff_base: Duration
    backoff_max: Duration
    timeout: Duration | None
    on_crash: Literal["retry", "quarantine"]
    retry_on: ExceptionTypes
    discard_on: ExceptionTypes
    on_failure: HookTask | DjangoTask[..., Any]
    on_cancel: HookTask | DjangoTask[..., Any]
    keep: Duration | None
    atomic: bool
    isolate: bool
    typed: bool
    cron: str
    timezone: str
    every: Duration
    overlap: Literal["allow", "skip"]
    max_running: int
    max_running_by: Callable[..., object]
    limit_name: str
    rate: str
    rate_by: Callable[..., object]
    rate_name: str
    ordered_by: Callable[..., object]
    line_name: str
    unique: bool
    unique_by: Callable[..., object]
    debounce: Duration
    debounce_max: Duration
    expires: datetime | Duration
    breaker: bool | str


_FROM_CELERY = {
    "autoretry_for": "retry_on",
    "bind": "takes_context",
    "max_retries": "max_attempts",
    "queue": "queue_name",
    "rate_limit": "rate",
    "retry_backoff": "backoff_base",
    "time_limit": "timeout",
}


def refuse_unknown(given: Collection[str], known: Collection[str]) -> None:
    unknown = set(given) - set(known)
    if not unknown:
        return
    name = min(unknown)
    similar = difflib.get_close_matches(name, known, n=1, cutoff=0.8)
    meant = _FROM_CELERY.get(name) or next(iter(similar), None)
    advice = f"did you mean {meant}?" if meant else f"it has {', '.join(known)}."
    raise TypeError(f"@task has no option {name!r}; {advice}")


def checked(given: Mapping[str, Any], func: Callable[..., Any] | None) -> dict[str, Any]:
    """The options in their stored form, with the task's name filled in. Raises if one is unknown or invalid."""
    refuse_unknown(given, Options.__annotations__)
    found = {name: value for name, value in given.items() if value is not None or name in ("timeout", "keep")}
    if func and "name" not in found:
        if not hasattr(func, "__name__"):
            raise InvalidJob(f"{func!r} has no name of its own; give the task one with name=.")
        found["name"] = f"{func.__module__}.{func.__name__}"
    found["name"] = options.task_name(found.get("name"))
    found |= _converted(found)
    _check_choices(found)
    found |= timing.checked(found) | flow.checked(found)
    _check_function(func, found)
    return found


def _converted(given: Mapping[str, Any]) -> dict[str, Any]:
    """The stored form of those options that can be checked one by one."""
    checks: dict[str, Callable[[Any], Any]] = {
        "queue_name": options.queue_name,
        "priority": options.priority,
        "max_attempts": lambda value: options.whole("max_attempts", value),
        "max_running": lambda value: options.whole("max_running", value),
        "backoff_base": lambda value: options.duration("backoff_base", value),
        "backoff_max": lambda value: options.duration("backoff_max", value),
        "retry_on": lambda value: options.exception_types("retry_on", value),
        "discard_on": lambda value: options.exception_types("discard_on", value),
        "timeout": lambda value: None if value is None else options.duration("timeout", value, positive=True),
        "keep": lambda value: None if value is None else options.duration("keep", value),
    }
    return {name: check(given[name]) for name, check in checks.items() if name in given}


def _check_choices(given: Mapping[str, Any]) -> None:
    """Check the options that are stored as they were given."""
    if given.get("on_crash", "retry") not in ("retry", "quarantine"):
        raise InvalidJob(f"on_crash must be 'retry' or 'quarantine', not {given['on_crash']!r}.")
    for flag in ("isolate", "typed", "unique"):
        if not isinstance(given.get(flag, False), bool):
            raise InvalidJob(f"{flag} must be True or False, not {given[flag]!r}.")
    if "max_running_by" in given and not ("max_running" in given and callable(given["max_running_by"])):
        raise InvalidJob("max_running_by must be a function of the job's arguments, and needs max_running.")


def _check_function(func: Callable[..., Any] | None, given: Mapping[str, Any]) -> None:
    if given.get("atomic") and iscoroutinefunction(func):
        raise InvalidJob("atomic=True needs a plain def: Django has no transactions in async code.")
    if inspect.isgeneratorfunction(func) or inspect.isasyncgenfunction(func):
        raise InvalidJob(f"{given['name']} is a generator, so calling it would do no work.")
