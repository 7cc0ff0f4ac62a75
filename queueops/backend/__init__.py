"""The ``django.tasks`` backend. Django builds it while tasks are imported, so models are imported where used."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, cast

from django.core import checks
from django.core.exceptions import ImproperlyConfigured

from queueops import declare, registry
from queueops.backend import declarations, lookup, options, results, running
from queueops.backend.framework import DEFAULT, BaseTaskBackend, Framework, Task, TaskResult, framework_of, in_use
from queueops.declare import P, R
from queueops.exceptions import InvalidJob
from queueops.rules.arguments import payloads
from queueops.rules.declarations import HOOKS, Options
from queueops.store.records import Claim

__all__ = ["Backend", "as_enqueued", "as_hook", "as_ours", "import_task", "resolve"]


class Backend(BaseTaskBackend):
    """For `TASKS`: it makes a queueops job of each enqueue."""

    supports_async_task = True
    supports_defer = True
    supports_get_result = True
    supports_priority = True

    @cached_property
    def framework(self) -> Framework:
        """Each framework builds backends of its own from ``TASKS``. This is the one that built this backend."""
        return next((each for each in in_use() if self in each.backends.all(initialized_only=True)), DEFAULT)

    def task_class(self, **given: Any) -> "Task[..., Any]":  # type: ignore[override]
        """The framework's ``@task`` calls this with all its keywords, which from Django 6.1 may include ours."""
        task = declarations.new_task(self.framework, given)
        registry.register_on_demand(task.module_path, functools.partial(_registered, task.module_path))
        return task

    def validate_task(self, task: "Task[..., Any]") -> None:
        framework_of(task).base_backend.validate_task(self, task)

    def enqueue(self, task: "Task[P, R]", args: Sequence[Any], kwargs: Mapping[str, Any]) -> "TaskResult[P, R]":
        from queueops.store.jobs.enqueue import enqueue

        declared = self.as_ours(task)
        payloads.check_size("payload", args)
        payloads.check_size("payload", kwargs)
        job = enqueue(declared.request(running.as_json(args), running.as_json(kwargs), own_errors=True))
        result: Any = results.result_of(
            task if job.queue == task.queue_name else results.as_enqueued(task, job), job, []
        )
        framework_of(task).signals.task_enqueued.send(type(self), task_result=result)
        return cast("TaskResult[P, R]", result)

    def as_ours(self, task: "Task[..., Any]") -> declare.Task[..., Any]:
        """The task with this backend's options, its own, and what ``using()`` has changed."""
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
        # The framework does not say what using() has chosen, except that it is not what was declared.
        return self._declared(found).using(
            queue_name=None if task.queue_name == found.queue_name else task.queue_name,
            priority=None if task.priority == found.priority else int(task.priority),
            run_after=task.run_after,
        )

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

    def options_for(self, name: str, *, with_hook: bool = True) -> Options:
        """The backend's ``OPTIONS``, under those that the task was declared with."""
        own = options.with_exceptions(declarations.own_options(name))
        own_hooks = {option: own.pop(option) for option in HOOKS if option in own}
        found = options.with_retry_rule(self._plain_options | own) | {"name": name}
        if with_hook:
            found |= self._hook_options
            found |= {option: _hook(option, given) for option, given in own_hooks.items()}
        return cast(Options, found)

    def _declared(self, task: "Task[..., Any]", *, with_hook: bool = True) -> declare.Task[..., Any]:
        given = self.options_for(task.module_path, with_hook=with_hook)
        given |= {"queue_name": task.queue_name, "priority": int(task.priority)}
        return declare.Task(task.func, given, task.takes_context, self.alias)

    @cached_property
    def _plain_options(self) -> dict[str, Any]:
        """All but the hooks, which may be tasks of this very backend, and so need these."""
        if not isinstance(self.options, Mapping):
            raise ImproperlyConfigured(f"{self._where} must be a dict, not {self.options!r}.")
        if unknown := [key for key in self.options if key not in options.NAMES]:
            raise ImproperlyConfigured(
                f"{self._where} has the unknown key {unknown[0]!r}; the keys are {', '.join(options.NAMES)}."
            )
        with self._blaming_the_setting():
            given = options.with_exceptions(self.options)
            for option in HOOKS:
                given.pop(option, None)
            declare.Task(None, cast(Options, {**given, "name": "any task"}))
        return given

    @cached_property
    def _hook_options(self) -> dict[str, Any]:
        given = [option for option in HOOKS if self.options.get(option) is not None]
        with self._blaming_the_setting():
            found = {option: _hook(option, self.options[option]) for option in given}
            declare.Task(None, cast(Options, {**found, "name": "any task"}))
        return found

    @property
    def _where(self) -> str:
        return f"TASKS[{self.alias!r}]['OPTIONS']"

    @contextmanager
    def _blaming_the_setting(self) -> Iterator[None]:
        try:
            yield
        except InvalidJob as error:
            raise ImproperlyConfigured(f"{self._where}: {error}") from error.__cause__


def as_ours(task: "Task[..., Any]") -> declare.Task[..., Any]:
    backend = task.get_backend()
    if not isinstance(backend, Backend):
        raise InvalidJob(f"{task.module_path} is on the backend {task.backend!r}, which is not queueops's.")
    return backend.as_ours(task)


def _registered(module_path: str) -> declare.Task[..., Any] | None:
    """None for a task that no worker could import."""
    task = lookup.find(module_path)
    return _backend(framework_of(task), task.backend)._declared(task) if task else None


def as_hook(task: Any) -> declare.Task[..., Any]:
    return _backend(framework_of(task), task.backend)._declared(task, with_hook=False)


def _hook(option: str, given: Any) -> Any:
    """A hook is a task of either kind, or its dotted path."""
    return options.hook_called(option, given) if isinstance(given, str) else given


def import_task(module_path: str) -> None:
    """Have the registry know this task, if there is one, wherever its module lives."""
    lookup.find(module_path)


def as_enqueued(module_path: str, alias: str) -> declare.Task[..., Any] | None:
    """The task of a job that this backend has enqueued, for making another request."""
    task = lookup.find(module_path)
    return _backend(framework_of(task), alias)._declared(task) if task else None


def resolve(claim: Claim) -> declare.Task[..., Any] | None:
    """The task for a job that a backend enqueued, wherever its module lives."""
    if not (task := lookup.find(claim.task)):
        return None
    backend = _backend(framework_of(task), claim.backend or task.backend)
    # The handler's signature is not the task's, so it gets none of the options that depend on that, such as `_by`.
    for_running = {
        name: value for name, value in backend.options_for(claim.task).items() if name in ("name", *options.NAMES)
    }
    return running.Adapted(task, cast(Options, for_running), backend.alias, type(backend))


def _backend(framework: Framework, alias: str) -> Backend:
    """Jobs outlive settings: they still run after their alias is removed or given to another backend."""
    if alias in framework.backends and isinstance(backend := framework.backends[alias], Backend):
        return backend
    return Backend(alias, {})
