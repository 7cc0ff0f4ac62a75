"""Find jobs by task and arguments. Arguments that are left out match anything."""

import inspect
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from queueops import registry
from queueops.declare import Task
from queueops.exceptions import GiveUp
from queueops.models import Job
from queueops.registry import extensions
from queueops.rules.arguments.callables import positional_names
from queueops.rules.arguments.calls import signature_of
from queueops.store import db

__unittest = True  # both test runners then point at the user's line, not at these
__tracebackhide__ = True

_SHOWN = 10


def enqueued(task: Any = None, /, *args: Any, **kwargs: Any) -> list[Job]:
    """The matching jobs in any state, oldest first. Without a task, all jobs.

    `task` is a task, a task of `django.tasks` or of Celery, or a name. An argument that you leave out matches
    anything, as does `mock.ANY`, and it makes no difference whether one went by position or by keyword.
    """
    jobs = db.rows(Job).order_by("id")
    if task is None:
        if args or kwargs:
            raise TypeError("Arguments need a task to belong to: pass it first.")
        return list(jobs)
    signature = _signature(task)
    wanted = _by_name(signature, args, kwargs)
    if signature:
        signature.bind_partial(*args, **kwargs)  # a misspelt argument must not make assert_not_enqueued pass
    return [job for job in jobs.filter(task=_name(task)) if _matches(wanted, _given(task, signature, job))]


def assert_enqueued(task: Any, /, *args: Any, **kwargs: Any) -> Job:
    """Assert that at least one job matches. Returns the latest, for assertions on its queue, key or time."""
    if not (found := enqueued(task, *args, **kwargs)):
        raise AssertionError(f"{_call(_name(task), args, kwargs)} was not enqueued. {_instead(task)}")
    return found[-1]


def assert_enqueued_once(task: Any, /, *args: Any, **kwargs: Any) -> Job:
    """Assert that exactly one job matches, and return it."""
    job = assert_enqueued(task, *args, **kwargs)
    if len(found := enqueued(task, *args, **kwargs)) > 1:
        raise AssertionError(f"{_call(_name(task), args, kwargs)} was enqueued {len(found)} times:{_listed(found)}")
    return job


def assert_not_enqueued(task: Any = None, /, *args: Any, **kwargs: Any) -> None:
    """Assert that no job matches or, without a task, that there is no job at all."""
    if found := enqueued(task, *args, **kwargs):
        what = "no job" if task is None else f"no {_call(_name(task), args, kwargs)}"
        raise AssertionError(f"Expected {what}, but found:{_listed(found)}")


def _name(task: Any) -> str:
    name = task.name if isinstance(task, Task) else extensions.name_of(task) or getattr(task, "module_path", task)
    if not isinstance(name, str):
        raise TypeError(f"Pass a task or its name, not {task!r}.")
    return name


def _known(task: Any) -> Any:
    name = task if isinstance(task, str) else extensions.name_of(task)
    return registry.find_available(name) if name else task


def _signature(task: Any) -> inspect.Signature | None:
    """What ``enqueue`` takes, if this process knows the task."""
    if not getattr(known := _known(task), "func", None):
        return None
    if isinstance(known, Task):
        return known.signature.signature
    return signature_of(known.func, known.takes_context).signature


def _by_name(signature: inspect.Signature | None, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[Any, Any]:
    """So that it makes no difference whether an argument went by position or by keyword."""
    names = positional_names(signature) if signature else []
    return {**{names[n] if n < len(names) else n: value for n, value in enumerate(args)}, **kwargs}


def _given(task: Any, signature: inspect.Signature | None, job: Job) -> list[dict[Any, Any]]:
    """The job's arguments as they are stored and, for a typed task, also as its function gets them."""
    parameters = signature.parameters.values() if signature else ()
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    calls = [json.loads(job.payload)]
    if isinstance(known := _known(task), Task) and (known.converter or known.is_foreign):
        with suppress(GiveUp):
            calls.append(known.arguments(job.payload))
    return [defaults | _by_name(signature, *call) for call in calls]


def _matches(wanted: Mapping[Any, Any], forms: Sequence[Mapping[Any, Any]]) -> bool:
    return all(
        any(name in given and _as_stored(value) == _as_stored(given[name]) for given in forms)
        for name, value in wanted.items()
    )


def _as_stored(value: Any) -> Any:
    """Tuples as lists. A trip through JSON would do that too, but could not keep ``mock.ANY``."""
    if isinstance(value, dict):
        return {key: _as_stored(item) for key, item in value.items()}
    return [_as_stored(item) for item in value] if isinstance(value, list | tuple) else value


def _instead(task: Any) -> str:
    if same_task := enqueued(task):
        return f"Jobs of that task:{_listed(same_task)}"
    if others := enqueued():
        return f"Jobs of other tasks:{_listed(others)}"
    hint = "If it is enqueued in transaction.on_commit(), a test needs captureOnCommitCallbacks(execute=True)."
    return f"There are no jobs at all. {hint if db.vendor().connection.run_on_commit else ''}".strip()


def _listed(jobs: Sequence[Job]) -> str:
    lines = [f"#{job.id} {_call(job.task, job.args, job.kwargs)} in {job.queue}, {job.state}" for job in jobs[:_SHOWN]]
    more = [f"and {len(jobs) - _SHOWN:,} more"] if len(jobs) > _SHOWN else []
    return "".join(f"\n  {line}" for line in lines + more)


def _call(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    shown = ", ".join([*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())])
    return f"{name}({shown if len(shown) <= 500 else shown[:500] + '...'})"
