"""The ``django.tasks`` backend. Django builds it while tasks are imported, so models are imported where used."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, cast

from django.core import checks
from django.core.exceptions import ImproperlyConfigured

from queueops import declare
from queueops.backend import lookup, results, running
from queueops.backend.framework import (
    BaseTaskBackend,
    InvalidTask,
    Task,
    TaskResult,
    TaskResultDoesNotExist,
    signals,
    task_backends,
)
from queueops.declare import P, R
from queueops.exceptions import InvalidJob
from queueops.rules.declarations import Options
from queueops.store.records import Claim

__all__ = ["Backend", "resolve"]

OPTIONS = ("max_attempts", "backoff_base", "backoff_max", "timeout", "on_crash", "atomic", "isolate", "max_running")


class Backend(BaseTaskBackend):
    supports_async_task = True
    supports_defer = True
    supports_get_result = True
    supports_priority = True

    def enqueue(self, task: "Task[P, R]", args: Sequence[Any], kwargs: Mapping[str, Any]) -> "TaskResult[P, R]":
        from queueops.store.enqueue import enqueue

        self.validate_task(task)
        if task.func.__module__ == "__main__" or not lookup.find(task.module_path):
            raise InvalidTask(
                f"A worker could not import {task.module_path}. Declare the task in the module that defines its "
                "function, at the top level, and not in the script that is being run."
            )
        declared: declare.Task[..., Any] = declare.Task(
            task.func, self.options_for(task.module_path), backend=self.alias
        )
        declared = declared.using(queue_name=task.queue_name, priority=int(task.priority), run_after=task.run_after)
        job = enqueue(declared.request(running.as_json(args), running.as_json(kwargs)))
        result: Any = results.result_of(task, job, [])
        signals.task_enqueued.send(type(self), task_result=result)
        return cast("TaskResult[P, R]", result)

    def get_result(self, result_id: str) -> "TaskResult[..., Any]":
        from queueops.models import Job
        from queueops.store import db

        jobs = db.rows(Job).filter(backend__isnull=False)
        job = jobs.filter(id=int(result_id)).first() if re.fullmatch("[0-9]{1,19}", str(result_id)) else None
        if job is None:
            raise TaskResultDoesNotExist(result_id)
        if not (task := lookup.find(job.task)):
            raise TaskResultDoesNotExist(f"Job {job.id} exists, but its task {job.task} does not.")
        return results.result_of(results.as_enqueued(task, job), job, results.history(job))

    def check(self, **kwargs: Any) -> list[checks.CheckMessage]:
        try:
            self.options_for("any task")
        except ImproperlyConfigured as error:
            return [checks.Error(str(error), id="queueops.E005")]
        return []

    def options_for(self, name: str) -> Options:
        """The backend's ``OPTIONS``, checked, as the options of one task."""
        where = f"TASKS[{self.alias!r}]['OPTIONS']"
        if not isinstance(self.options, Mapping):
            raise ImproperlyConfigured(f"{where} must be a dict, not {self.options!r}.")
        if unknown := [key for key in self.options if key not in OPTIONS]:
            raise ImproperlyConfigured(
                f"{where} has the unknown key {unknown[0]!r}; the keys are {', '.join(OPTIONS)}."
            )
        given = cast(Options, {**self.options, "name": name})
        try:
            declare.Task(None, {**given, "name": "any task"})
        except InvalidJob as error:
            raise ImproperlyConfigured(f"{where}: {error}") from None
        return given


def resolve(claim: Claim) -> declare.Task[..., Any] | None:
    """The task for a job that a backend enqueued, wherever its module lives."""
    if not (task := lookup.find(claim.task)):
        return None
    backend = _backend(claim.backend or task.backend)
    return running.Adapted(task, backend.options_for(claim.task), backend.alias, type(backend))


def _backend(alias: str) -> Backend:
    """Jobs outlive settings: they still run after their alias is removed or given to another backend."""
    if alias in task_backends and isinstance(backend := task_backends[alias], Backend):
        return backend
    return Backend(alias, {})
