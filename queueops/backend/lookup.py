"""Find a ``django.tasks`` task by the name on a job."""

from collections.abc import Iterator
from importlib import import_module
from types import ModuleType
from typing import Any

from queueops.backend.framework import Task, in_use


def find(path: str) -> "Task[..., Any] | None":
    """Only a declared task is ever found, so a row cannot name just any function. An import error passes through."""
    return next(_tasks_called(path), None)


def is_another(task: "Task[..., Any]", found: "Task[..., Any]") -> bool:
    """Whether ``found`` only shares the task's name, as two lambdas do, or two wrappings of one function."""
    if task.func == found.func:
        return False
    # A task that its module no longer holds, and whose code has the same name, is from before a reload.
    held = any(each.func is task.func for each in _tasks_called(task.module_path))
    return held or _name_of_code(task) != _name_of_code(found)


def _name_of_code(task: "Task[..., Any]") -> str | None:
    """``functools.wraps`` changes a function's names, but not that of its code."""
    code = getattr(task.func, "__code__", None)
    return code.co_qualname if code else None


def _tasks_called(path: str) -> "Iterator[Task[..., Any]]":
    holder, _, name = path.rpartition(".")
    scope = vars(found) if (found := _import(holder)) else {}
    kinds = tuple(framework.task for framework in in_use())
    # `job = task(function)` leaves the task under another name than its function's.
    candidates: tuple[Any, ...] = (scope.get(name), *scope.values())
    for candidate in candidates:
        if issubclass(type(candidate), kinds) and candidate.module_path == path:
            yield candidate


def _import(path: str) -> ModuleType | type | None:
    """A module, or a class inside one."""
    if not all(path.split(".")):
        return None
    try:
        return import_module(path)
    except ModuleNotFoundError as error:
        if not f"{path}.".startswith(f"{error.name}."):
            raise  # the module is there, but something that it imports is not
    parent, _, name = path.rpartition(".")
    found = getattr(_import(parent), name, None)
    return found if isinstance(found, type) else None
