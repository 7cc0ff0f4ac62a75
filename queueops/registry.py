"""The tasks that this process knows by name."""

import functools
from typing import TYPE_CHECKING, Any

from django.utils.module_loading import autodiscover_modules

from queueops.exceptions import InvalidJob

if TYPE_CHECKING:
    from queueops.declare import Task

_tasks: "dict[str, Task[..., Any]]" = {}


def register(task: "Task[..., Any]") -> None:
    # The same function may come again: a module can be reloaded, or imported twice after an error.
    if (other := _tasks.get(task.name)) and other.origin != task.origin:
        raise InvalidJob(f"The task name {task.name!r} is taken by {other.origin}; give {task.origin} another name=.")
    _tasks[task.name] = task


@functools.cache
def discover() -> None:
    """Import the ``tasks`` module of each installed app."""
    autodiscover_modules("tasks")


def find(name: str) -> "Task[..., Any] | None":
    if name not in _tasks:
        discover()
    return _tasks.get(name)


def all_tasks() -> "list[Task[..., Any]]":
    discover()
    return sorted(_tasks.values(), key=lambda task: task.name)
