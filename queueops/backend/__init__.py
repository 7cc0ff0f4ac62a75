"""The ``django.tasks`` backend. Django builds it while tasks are imported, so models are imported where used."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, cast

from django.core import checks
from django.core.exceptions import ImproperlyConfigured

from queueops import declare
from queueops.backend import lookup, options, results, running
from queueops.backend.framework import DEFAULT, BaseTaskBackend, Framework, Task, TaskResult, framework_of, in_use
from queueops.declare import P, R
from queueops.exceptions import InvalidJob
from queueops.rules import payloads
from queueops.rules.declarations import Options
from queueops.store.records import Claim

__all__ = ["Backend", "resolve"]


class Backend(BaseTaskBackend):
    supports_async_task = True
    supports_defer = True
    supports_get_result = True
    supports_priority = True

    @cached_property
    def framework(self) -> Framework:
        """Each framework builds backends of its own from ``TASKS``. This is the one that built this backend."""
        return next((each for each in in_use() if self in each.backends.all(initialized_only=True)), DEFAULT)

    @cached_property
    def task_class(self) -> "type[Task[..., Any]]":  # type: ignore[override]
        return self.framework.task

    def validate_task(self, task: "Task[..., Any]") -> None:
        framework_of(task).base_backend.validate_task(self, task)

    def enqueue(self, task: "Task[P, R]", args: Sequence[Any], kwargs: Mapping[str, Any]) -> "TaskResult[P, R]":
        from queueops.store.enqueue import enqueue

        self.validate_task(task)
        framework = framework_of(task)
        if task.func.__module__ == "__main__" or not (found := lookup.find(task.module_path)):
            raise framework.invalid_task(
                f"A worker could not import {task.module_path}. Declare the task in the module that defines its "
                "function, at the top level, and not in the script that is being run."
            )
        if lookup.is_another(task, found):
            raise framework.invalid_task(
                f"Two functions are called {task.module_path}, and a worker would run the other one. Give each task "
                "a def of its own, at the top level of a module."
            )
        payloads.check_size("payload", args)
        payloads.check_size("payload", kwargs)
        given = self.options_for(task.module_path) | {"queue_name": found.queue_name}
        declared: declare.Task[..., Any] = declare.Task(task.func, given, task.takes_context, self.alias)
        # The framework does not say that using() has chosen the queue, except that it is not the declared one.
        chosen = task.queue_name if task.queue_name != found.queue_name else None
        declared = declared.using(queue_name=chosen, priority=int(task.priority), run_after=task.run_after)
        job = enqueue(declared.request(running.as_json(args), running.as_json(kwargs), own_errors=True))
        result: Any = results.result_of(
            task if job.queue == task.queue_name else results.as_enqueued(task, job), job, []
        )
        framework.signals.task_enqueued.send(type(self), task_result=result)
        return cast("TaskResult[P, R]", result)

    def get_result(self, result_id: str) -> "TaskResult[..., Any]":
        from queueops.models import Job
        from queueops.store import db

        jobs = db.rows(Job).filter(backend__isnull=False)
        job = jobs.filter(id=int(result_id)).first() if re.fullmatch("[0-9]{1,19}", str(result_id)) else None
        if job is None:
            raise self.framework.no_such_result(result_id)
        if not (task := lookup.find(job.task)):
            raise self.framework.no_such_result(f"Job {job.id} exists, but its task {job.task} does not.")
        return results.result_of(results.as_enqueued(task, job), job, results.history(job))

    def check(self, **kwargs: Any) -> list[checks.CheckMessage]:
        try:
            self.options_for("any task")
        except ImproperlyConfigured as error:
            return [checks.Error(str(error), id="queueops.E005")]
        return []

    def options_for(self, name: str) -> Options:
        """The backend's ``OPTIONS``, checked, as the options of one task."""
        return cast(Options, {**self._plain_options, **self._hook_option, "name": name})

    @cached_property
    def _plain_options(self) -> dict[str, Any]:
        """All but ``on_failure``, which may be a task of this very backend, and so needs these."""
        if not isinstance(self.options, Mapping):
            raise ImproperlyConfigured(f"{self._where} must be a dict, not {self.options!r}.")
        if unknown := [key for key in self.options if key not in options.NAMES]:
            raise ImproperlyConfigured(
                f"{self._where} has the unknown key {unknown[0]!r}; the keys are {', '.join(options.NAMES)}."
            )
        with self._blaming_the_setting():
            given = options.with_retry_rule(options.with_exceptions(self.options))
            given.pop("on_failure", None)
            declare.Task(None, cast(Options, {**given, "name": "any task"}))
        return given

    @cached_property
    def _hook_option(self) -> dict[str, Any]:
        if (given := self.options.get("on_failure")) is None:
            return {}
        with self._blaming_the_setting():
            hook: Any = options.hook_called(given) if isinstance(given, str) else given
            if isinstance(hook, tuple(framework.task for framework in in_use())):
                hook = _as_hook(cast("Task[..., Any]", hook))
            declare.Task(None, {"name": "any task", "on_failure": hook})
        return {"on_failure": hook}

    @property
    def _where(self) -> str:
        return f"TASKS[{self.alias!r}]['OPTIONS']"

    @contextmanager
    def _blaming_the_setting(self) -> Iterator[None]:
        try:
            yield
        except InvalidJob as error:
            raise ImproperlyConfigured(f"{self._where}: {error}") from error.__cause__


def _as_hook(task: "Task[..., Any]") -> declare.Task[..., Any]:
    backend = _backend(framework_of(task), task.backend)
    own = {"name": task.module_path, "queue_name": task.queue_name, "priority": int(task.priority)}
    return declare.Task(task.func, cast(Options, backend._plain_options | own), task.takes_context, backend.alias)


def resolve(claim: Claim) -> declare.Task[..., Any] | None:
    """The task for a job that a backend enqueued, wherever its module lives."""
    if not (task := lookup.find(claim.task)):
        return None
    backend = _backend(framework_of(task), claim.backend or task.backend)
    return running.Adapted(task, backend.options_for(claim.task), backend.alias, type(backend))


def _backend(framework: Framework, alias: str) -> Backend:
    """Jobs outlive settings: they still run after their alias is removed or given to another backend."""
    if alias in framework.backends and isinstance(backend := framework.backends[alias], Backend):
        return backend
    return Backend(alias, {})
