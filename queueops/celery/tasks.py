"""A Celery task as a task of queueops."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

import celery
from celery.utils.time import rate
from django.conf import settings
from kombu.utils import json as kombu_json

from queueops import registry
from queueops.celery import find_app, is_ours
from queueops.conf import config
from queueops.context.base import current
from queueops.declare import Task
from queueops.exceptions import GiveUp, InvalidJob
from queueops.rules.declarations import Options, refuse_unknown
from queueops.rules.flow import UNITS
from queueops.rules.text import message_of

CLOSE_CHORD = "queueops.celery.close_chord"
FOLLOW_UP = "queueops.celery.follow_up"
THREAD_POOLS = ("threads", "gevent", "eventlet")

# Our options that a Celery task cannot have, and what it has instead.
_CELERYS_OWN = {
    "name": "name",
    "typed": "pydantic",
    "retry_on": "autoretry_for",
    "discard_on": "throws",
    "max_attempts": "max_retries",
    "backoff_base": "retry_backoff",
    "backoff_max": "retry_backoff_max",
    "timeout": "time_limit",
}


class CeleryTask(Task[..., Any]):
    is_foreign = True

    def __init__(self, task: Any) -> None:
        """Raises ``InvalidJob`` if its options make no sense."""
        super().__init__(_handler(task), _options(task))
        self.celery_task = task
        self.needs_a_process = task.app.conf.worker_pool not in THREAD_POOLS
        self._on_timeout = "fail"  # as a hard time limit does in Celery

    @property
    def queue_name(self) -> str:
        """A message brings its own queue, so Celery's routes are asked only for a job that is enqueued our way."""
        if self._chosen_queue or self.has_own_queue:
            return super().queue_name
        app = self.celery_task.app
        with suppress(Exception):  # A router may depend on the arguments.
            given = {"queue": getattr(self.celery_task, "queue", None)}
            return str(app.amqp.router.route(given, self.name, (), {}, self.celery_task)["queue"].name)
        return str(app.conf.task_default_queue)

    def declared_options(self) -> dict[str, Any]:
        return super().declared_options() | {"queue_name": self.queue_name, "library": "Celery"}

    def arguments(self, payload: str) -> tuple[Sequence[Any], Mapping[str, Any]]:
        try:
            args, kwargs = kombu_json.loads(payload)
        except Exception as error:
            raise undecodable(error) from error
        return args, kwargs


def stores_results_elsewhere(app: Any) -> bool:
    backend = app.conf.result_backend
    return bool(backend) and not is_ours(backend)


def undecodable(error: Exception) -> GiveUp:
    return GiveUp(f"Its message cannot be decoded: {type(error).__name__}: {message_of(error)}")


@functools.lru_cache(maxsize=4096)
def adapted(task: Any) -> CeleryTask:
    """Raises ``InvalidJob``."""
    return CeleryTask(task)


def register(app: Any, name: str) -> None:
    registry.register_on_demand(name, lambda: adapted(app.tasks[name]) if name in app.tasks else None)


def name_of(task: Any) -> str | None:
    if not isinstance(task, celery.Task):
        return None
    if task.app is find_app():
        register(task.app, task.name)
    return str(task.name)


def for_sending(app: Any, name: str) -> Task[..., Any]:
    """The task of that name or, if Celery does not have it here, a stand-in whose options a worker replaces."""
    if name not in app.tasks or registry.is_native(name):
        return Task(None, {"name": name})
    register(app, name)  # It may have been defined since the task modules were imported, as in a test.
    return adapted(app.tasks[name])


def _handler(task: Any) -> Callable[..., Any]:
    def handle(*args: Any, **kwargs: Any) -> Any:
        from queueops.celery import running  # which sends messages, and so needs this module

        context = current.get()
        if context is None or context.claim.task != task.name:
            return task(*args, **kwargs)
        return running.run(task, context, args, kwargs)

    # With these, pages and masks see the task's own parameters.
    handle.__wrapped__ = task.run  # type: ignore[attr-defined]
    handle.__doc__ = task.run.__doc__
    return handle


def _options(task: Any) -> Options:
    repeats = bool(task.acks_late or getattr(task, "retry_on_worker_lost", False))
    # Celery itself decides whether there is another retry, and the limit then grows as far as that needs.
    attempts = config().max_attempts if task.max_retries is None else max(task.max_retries, 0) + 1
    found: dict[str, Any] = {
        "name": task.name,
        "on_crash": "retry" if repeats else "quarantine",
        "max_attempts": max(attempts, config().max_attempts) if repeats else attempts,
        "retry_on": (),
    }
    if task.throws:
        found["discard_on"] = task.throws
    # Celery has no time limit unless it is given one, and a task that has always taken hours must not now be killed.
    if task.time_limit or "TIMEOUT" not in getattr(settings, "QUEUEOPS", {}):
        found["timeout"] = task.time_limit or None
    is_limited = task.rate_limit and not task.app.conf.worker_disable_rate_limits
    if is_limited and task.name not in (CLOSE_CHORD, FOLLOW_UP) and (limit := _rate(task.rate_limit)):
        found["rate"] = limit
    return cast(Options, found | _own_options(task))


def _own_options(task: Any) -> dict[str, Any]:
    given = getattr(task, "queueops", None) or {}
    if not isinstance(given, Mapping):
        raise InvalidJob(f"The option queueops of {task.name} must be a dict, not {given!r}.")
    for name in sorted(given.keys() & _CELERYS_OWN.keys()):
        raise InvalidJob(f"{task.name} is a Celery task, so it has {_CELERYS_OWN[name]} in place of our {name}.")
    try:
        refuse_unknown(given, [name for name in Options.__annotations__ if name not in _CELERYS_OWN])
    except TypeError as error:
        raise InvalidJob(f"In the option queueops of {task.name}: {error}") from None
    return dict(given)


def _rate(rate_limit: str | float) -> str | None:
    """Celery spaces its starts evenly. The shortest unit that has a whole number of them comes closest to that."""
    try:
        per_second = rate(rate_limit)
    except (KeyError, ValueError):
        raise InvalidJob(f"rate_limit must be like '10/s', '100/m' or '500/h', not {rate_limit!r}.") from None
    if per_second <= 0:
        return None
    for unit in "smhd":
        count = per_second * UNITS[unit]
        if count > 0.5 and math.isclose(count, round(count)):
            return f"{round(count)}/{unit}"
    return f"{max(math.floor(count), 1)}/d"
