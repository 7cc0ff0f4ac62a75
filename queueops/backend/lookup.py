"""Find a ``django.tasks`` task by the name on a job."""

from importlib import import_module
from types import ModuleType
from typing import Any

from queueops.backend.framework import Task


def find(path: str) -> "Task[..., Any] | None":
    """Only a declared task is ever found, so a row cannot name just any function. An import error passes through."""
    holder, _, name = path.rpartition(".")
    scope = vars(found) if (found := _import(holder)) else {}
    # `job = task(function)` leaves the task under another name than its function's.
    for candidate in (scope.get(name), *scope.values()):
        if issubclass(type(candidate), Task) and candidate.module_path == path:  # type: ignore[union-attr]
            return candidate
    return None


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
