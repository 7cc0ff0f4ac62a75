"""The tasks that this process knows by name.

``discover``, ``find`` and ``all_tasks`` are for whatever runs jobs, and raise if a task module does not import. The two
``available`` functions are for whatever only enqueues or shows tasks, and do without such a module.
"""

import logging
from typing import TYPE_CHECKING, Any

from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver

from queueops.exceptions import InvalidJob
from queueops.registry import discovery, middleware
from queueops.rules.callables import same_function
from queueops.rules.origins import Origin, Repeat, is_reload, repeat

if TYPE_CHECKING:
    from queueops.declare import Task

logger = logging.getLogger("queueops")

_STORED_WITH_THE_JOB = {"name", "queue_name", "priority", "max_attempts"}
_DECLARED_TWICE = (
    "The task %s is declared twice with different options (%s). Those at %s apply to all its jobs, and not those at "
    "%s. Give each declaration its own name=."
)

_tasks: "dict[str, Task[..., Any]]" = {}
_failures: list[discovery.Failure] | None = None  # None until the task modules have been imported


def register(task: "Task[..., Any]") -> None:
    other = _tasks.get(task.name)
    if other and other.origin and task.origin:
        match repeat(other.origin, task.origin):
            case Repeat.CLASH:
                raise InvalidJob(_taken(task.name, other.origin, task.origin))
            case Repeat.REPLACES:
                logger.warning(
                    "The task %s at %s replaces the one at %s.", task.name, task.origin.place, other.origin.place
                )
            case Repeat.SAME:
                task.generation = other.generation
                if not is_reload(other.origin, task.origin) and (names := _overridden(other, task)):
                    logger.warning(_DECLARED_TWICE, task.name, names, task.origin.place, other.origin.place)
    _check_shared_rate(task)
    _tasks[task.name] = task


def _check_shared_rate(task: "Task[..., Any]") -> None:
    if not (rate := task.flow_keys.rate):
        return
    for other in _tasks.values():
        if other.name == task.name or not (theirs := other.flow_keys.rate) or theirs.name != rate.name:
            continue
        if theirs != rate or other.flow_keys.rate_is_split != task.flow_keys.rate_is_split:
            first, second = (
                f"{each.name} has {each.options['rate']}{' with rate_by' * each.flow_keys.rate_is_split}"
                for each in (other, task)
            )
            raise InvalidJob(f"Tasks that share the rate {rate.name!r} must agree on it, but {first} and {second}.")


def _overridden(earlier: "Task[..., Any]", later: "Task[..., Any]") -> str:
    """The options that differ, among those that a worker takes from its own declaration and not from the job."""
    names = (earlier.options.keys() | later.options.keys()) - _STORED_WITH_THE_JOB
    return ", ".join(sorted(name for name in names if earlier.options.get(name) != later.options.get(name)))


def refuse_if_replaced(task: "Task[..., Any]") -> None:
    """A job carries only a name, so it would run the function that has that name now."""
    holder = _tasks.get(task.name)
    if holder is None or holder.generation is task.generation or not (holder.origin and task.origin):
        return
    if not same_function(holder.func, task.func):
        raise InvalidJob(_taken(task.name, holder.origin, task.origin))


def _taken(name: str, holder: Origin, other: Origin) -> str:
    advice = f"The task name {name!r} is taken by {holder}; give {other} another name=."
    if "<locals>" in getattr(other.func, "__qualname__", "") and name.endswith(f".{other.func.__name__}"):
        return f"{advice} If a decorator has hidden the function's own name, add functools.wraps to that decorator."
    return advice


def import_failures() -> list[discovery.Failure]:
    """Import the task modules, trying again any that failed before, and return those that fail now."""
    global _failures
    if _failures is None or _failures:
        # The first error is the true one: a second try can trip over what the first left half done.
        earlier = {failure.module: failure for failure in _failures or ()}
        _failures = [earlier.get(failure.module, failure) for failure in discovery.import_all()]
    return _failures


@receiver(setting_changed)
def _forget_imports(setting: str, **_: Any) -> None:
    global _failures
    if setting in ("QUEUEOPS", "INSTALLED_APPS"):
        _failures = None


def discover() -> None:
    """Import every task module and the middleware, or raise ``ImproperlyConfigured``."""
    if failures := import_failures():
        raise ImproperlyConfigured("\n".join(map(str, failures))) from failures[0].error
    middleware.installed()


def find(name: str) -> "Task[..., Any] | None":
    if name not in _tasks:
        discover()
    return _tasks.get(name)


def all_tasks() -> "list[Task[..., Any]]":
    discover()
    return available_tasks()


def find_available(name: str) -> "Task[..., Any] | None":
    if name not in _tasks:
        _import_once()
    return _tasks.get(name)


def available_tasks() -> "list[Task[..., Any]]":
    _import_once()
    return sorted(_tasks.values(), key=lambda task: task.name)


def _import_once() -> None:
    if _failures is None:
        for failure in import_failures():
            logger.warning("%s", failure)
