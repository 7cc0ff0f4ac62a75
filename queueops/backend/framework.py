"""Django's Tasks framework: its own from 6.0 on, and the django-tasks backport.

A project on Django 6 can have both, when one of its apps is written for the backport. They read the same ``TASKS``
setting but share no class, signal or exception, so each task is served with those of the one that declared it.
"""

import functools
import sys
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

_BUILT_IN, _BACKPORT = "django.tasks", "django_tasks"

# The annotations use Django's classes for both.
if TYPE_CHECKING or find_spec(_BUILT_IN):
    from django.tasks.backends.base import BaseTaskBackend
    from django.tasks.base import Task, TaskContext, TaskError, TaskResult, TaskResultStatus
    from django.utils.json import normalize_json
elif find_spec(_BACKPORT):
    from django_tasks.backends.base import BaseTaskBackend
    from django_tasks.base import Task, TaskContext, TaskError, TaskResult, TaskResultStatus
    from django_tasks.utils import normalize_json
else:
    raise ImportError("Before Django 6.0, queueops.backend needs the backport: pip install 'queueops[tasks]'.")

__all__ = [
    "DEFAULT",
    "BaseTaskBackend",
    "Framework",
    "Task",
    "TaskContext",
    "TaskError",
    "TaskResult",
    "framework_of",
    "in_use",
    "normalize_json",
]


@dataclass(frozen=True)
class Framework:
    backends: Any
    signals: Any
    base_backend: type[BaseTaskBackend]
    task: "type[Task[..., Any]]"
    context: "type[TaskContext[..., Any]]"
    result: "type[TaskResult[..., Any]]"
    error: type[TaskError]
    status: type[TaskResultStatus]
    invalid_task: type[Exception]
    no_such_result: type[Exception]


@functools.cache
def _load(package: str) -> Framework | None:
    base, exceptions = import_module(f"{package}.base"), import_module(f"{package}.exceptions")
    if not hasattr(base, "TaskResultStatus"):  # an older backport, with other names
        return None
    return Framework(
        backends=import_module(package).task_backends,
        signals=import_module(f"{package}.signals"),
        base_backend=import_module(f"{package}.backends.base").BaseTaskBackend,
        task=base.Task,
        context=base.TaskContext,
        result=base.TaskResult,
        error=base.TaskError,
        status=base.TaskResultStatus,
        invalid_task=exceptions.InvalidTask if package == _BUILT_IN else exceptions.InvalidTaskError,
        no_such_result=exceptions.TaskResultDoesNotExist,
    )


_default = _load(_BUILT_IN if find_spec(_BUILT_IN) else _BACKPORT)
assert _default
DEFAULT: Framework = _default


def in_use() -> list[Framework]:
    """The backport is never imported for our sake: it patches Django's classes."""
    backport = _load(_BACKPORT) if hasattr(sys.modules.get(_BACKPORT), "task_backends") else None
    return [DEFAULT, backport] if backport and backport is not DEFAULT else [DEFAULT]


def framework_of(task: "Task[..., Any]") -> Framework:
    return DEFAULT if isinstance(task, DEFAULT.task) else in_use()[-1]
