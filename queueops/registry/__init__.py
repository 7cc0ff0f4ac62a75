"""The tasks that this process knows by name.

``discover``, ``find`` and ``all_tasks`` are for whatever runs jobs, and raise if a task module does not import. The two
``available`` functions are for whatever only enqueues or shows tasks, and do without such a module.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver

from queueops.exceptions import InvalidJob
from queueops.registry import discovery, extensions, middleware
from queueops.rules import mail
from queueops.rules.origins import Origin, is_declared_afresh, is_imported_again

if TYPE_CHECKING:
    from queueops.declare import Task

logger = logging.getLogger("queueops")

_tasks: "dict[str, Task[..., Any]]" = {}
# The tasks of django.tasks and of extensions. Their options can name models and other tasks,
# so each is made only when it is asked for.
_makers: "dict[str, Callable[[], Task[..., Any] | None]]" = {}
_made: "dict[str, Task[..., Any]]" = {}
_failures: list[discovery.Failure] | None = None  # None until the task modules have been imported


def register(task: "Task[..., Any]") -> None:
    """A job carries only its task's name, so a name stands for one function with one set of options."""
    _check_shared(task)
    if holder := _tasks.get(task.name):
        _take_name(holder, task)
    _tasks[task.name] = task


def register_on_demand(name: str, make: "Callable[[], Task[..., Any] | None]") -> None:
    _makers[name] = make
    _made.pop(name, None)


def is_native(name: str) -> bool:
    """Whether ``@queueops.task`` has declared this name, in a module that has been imported."""
    return name in _tasks


def _make(name: str) -> "Task[..., Any] | None":
    """Raises ``ImproperlyConfigured``."""
    if name in _makers and name not in _made:
        try:
            if task := _makers[name]():
                _check_shared(task)
                _made[name] = task
        except InvalidJob as error:
            raise ImproperlyConfigured(f"{name}: {error}") from error
    return _made.get(name)


def _known(name: str) -> "Task[..., Any] | None":
    if name == mail.TASK:  # Its jobs can be there although no setting names the mail backend, or none does any more.
        import_module(mail.TASK_MODULE)
    if task := _tasks.get(name):
        return task
    with suppress(ImproperlyConfigured):  # A system check reports it, and so does each enqueue.
        return _make(name)
    return None


def _take_name(holder: "Task[..., Any]", task: "Task[..., Any]") -> None:
    earlier, later = holder.origin, task.origin
    if not (earlier and later) or is_imported_again(earlier, later):
        return
    if not is_declared_afresh(earlier, later):
        raise InvalidJob(_taken(task.name, earlier, later))
    if holder.func == task.func and holder.options == task.options:
        task.origin = earlier  # Both mean the same, so a third declaration outdates both.
    else:
        earlier.is_outdated = True


def _check_shared(task: "Task[..., Any]") -> None:
    _check_shared_rate(task)
    _check_shared_limit(task)


def _check_shared_limit(task: "Task[..., Any]") -> None:
    def name_of(each: "Task[..., Any]") -> str:
        return each.flow_keys.limit_name or each.name

    def in_words(each: "Task[..., Any]") -> str:
        split = " with max_running_by" if "max_running_by" in each.options else ""
        return f"max_running={each.options['max_running']}{split}"

    if "max_running" not in task.options:
        return
    for other in [*_tasks.values(), *_made.values()]:
        shares = other.name != task.name and "max_running" in other.options and name_of(other) == name_of(task)
        if shares and in_words(other) != in_words(task):
            raise InvalidJob(
                f"Tasks that share the limit {name_of(task)!r} must agree on it, but {other.name} has "
                f"{in_words(other)} and {task.name} has {in_words(task)}."
            )


def _check_shared_rate(task: "Task[..., Any]") -> None:
    if not (rate := task.flow_keys.rate):
        return
    for other in [*_tasks.values(), *_made.values()]:
        if other.name == task.name or not (theirs := other.flow_keys.rate) or theirs.name != rate.name:
            continue
        if theirs != rate or other.flow_keys.rate_is_split != task.flow_keys.rate_is_split:
            first, second = (
                f"{each.name} has {each.options['rate']}{' with rate_by' * each.flow_keys.rate_is_split}"
                for each in (other, task)
            )
            raise InvalidJob(f"Tasks that share the rate {rate.name!r} must agree on it, but {first} and {second}.")


def refuse_if_replaced(task: "Task[..., Any]") -> None:
    """Its job would run with the function and the options that have its name now."""
    if task.origin and task.origin.is_outdated:
        holder = _tasks.get(task.name)
        if holder and holder.origin and holder.origin is not task.origin:
            raise InvalidJob(_taken(task.name, holder.origin, task.origin))


def _taken(name: str, holder: Origin, other: Origin) -> str:
    advice = f"The task name {name!r} is taken by the task at {holder.place}; give that at {other.place} another name=."
    if holder.func == other.func:
        return f"{advice} For another queue, priority or max_attempts, write task.using(...) instead."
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
        for extension in extensions.installed:
            extension.declare_tasks()
    return _failures


@receiver(setting_changed)
def _forget_imports(setting: str, **_: Any) -> None:
    global _failures
    if setting in ("QUEUEOPS", "INSTALLED_APPS"):
        _failures = None
    if setting == "TASKS":
        _made.clear()


def discover() -> None:
    """Import every task module and the middleware, or raise ``ImproperlyConfigured``."""
    if failures := import_failures():
        raise ImproperlyConfigured("\n".join(map(str, failures))) from failures[0].error
    middleware.installed()


def faults_of_backend_tasks() -> list[str]:
    """What is wrong with the options of those tasks of ``django.tasks`` and of extensions that have been imported."""
    faults = []
    for name in list(_makers):
        try:
            _make(name)
        except ImproperlyConfigured as error:
            faults.append(str(error))
    return list(dict.fromkeys(faults))


def find(name: str) -> "Task[..., Any] | None":
    if name not in _tasks:
        discover()
    return _known(name)


def all_tasks() -> "list[Task[..., Any]]":
    discover()
    return available_tasks()


def find_available(name: str) -> "Task[..., Any] | None":
    if name not in _tasks:
        _import_once()
    return _known(name)


def available_tasks() -> "list[Task[..., Any]]":
    _import_once()
    return [task for name in sorted({*_tasks, *_makers}) if (task := _known(name))]


def _import_once() -> None:
    if _failures is None:
        for failure in import_failures():
            logger.warning("%s", failure)
