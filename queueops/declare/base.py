"""What a task's options come to, with the settings applied: its jobs' queue, policy, limit, flow and hooks."""

import functools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any

from asgiref.sync import iscoroutinefunction

from queueops.conf import config
from queueops.exceptions import InvalidJob
from queueops.masking import Names, mask_for
from queueops.rules import flow, routes
from queueops.rules.arguments import callables, calls, payloads
from queueops.rules.arguments.typed import Converter
from queueops.rules.declarations import HOOKS, Options, checked, is_django_task
from queueops.rules.failures import hooks
from queueops.rules.failures.errors import ErrorRules
from queueops.rules.flow import Flow
from queueops.rules.flow.flow_keys import FlowKeys
from queueops.rules.options import Limit, Policy
from queueops.rules.origins import Origin

_OPTIONS_OF_USING = ("key", "queue_name", "priority", "run_after", "max_attempts", "tenant", "meta", "expires")
_MOST_SHAPES = 100  # of calls that a task remembers. One that takes **kwargs can meet any number.
_SQLITE_ATOMIC = Limit("atomic jobs on SQLite", 1)
_shared_policy = functools.lru_cache(Policy)  # one object for all the requests of a batch, which is spooled once


class BaseTask:
    """The part of a ``Task`` that workers, the store and pages read."""

    # These are for the tasks of another library; see registry/extensions.py.
    is_foreign = False
    needs_a_process = False  # and its main thread, though not a fresh one

    why_not_by_hand = ""  # for a task whose jobs need more than their arguments, and so refuses to make a request

    def __init__(
        self, func: Callable[..., Any] | None, given: Options, takes_context: bool = False, backend: str | None = None
    ) -> None:
        if func:
            self.__doc__, self.__module__ = func.__doc__, func.__module__
        self.func = func
        self.origin: Origin | None = None  # set by @task
        self.generation = object()  # shared by the declarations of a name that stand for one function
        self.is_async = iscoroutinefunction(func)
        self.takes_context = takes_context
        self.backend = backend
        self.options = checked(given, func)
        self.name: str = self.options["name"]
        self._chosen_queue: str | None = None  # by using()
        self._chosen: frozenset[str] = frozenset()  # the options, among those that a schedule keeps, given to using()
        self.priority: int = self.options.get("priority", 0)
        self.atomic: bool = self.options.get("atomic", False)
        self.isolate: bool = self.options.get("isolate", False)
        self.converter = Converter(self.name, func, takes_context) if func and self.options.get("typed") else None
        self.error_rules = ErrorRules(
            **{name: self.options[name] for name in ErrorRules._fields if name in self.options}
        )
        self.signature = self.converter.signature if self.converter else calls.signature_of(func, takes_context)
        self._parameters: list[calls.Parameters] = []  # A list, so that the copies which using() makes share it.
        self._argument_names: list[Names] = []  # likewise
        self._fitting_calls: set[tuple[object, ...]] = set()  # how many by position, then the keywords
        self.flow_keys = FlowKeys(self.options, self.signature, self.arguments)
        self._on_timeout = self.error_rules.on_timeout
        self.hooks = {name: _checked_hook(name, self.options[name]) for name in HOOKS if name in self.options}

    def arguments(self, payload: str) -> tuple[Sequence[Any], Mapping[str, Any]]:
        """A stored payload, as the function takes it."""
        args, kwargs = json.loads(payload)
        return self.converter.load_call(args, kwargs) if self.converter else (args, kwargs)

    @property
    def request_may_hang(self) -> bool:
        """Whether making a request calls code of the project's, other than middleware."""
        return self.flow_keys.has_functions

    def check_recurrence(self) -> None:
        if self.func and self.options.keys() & {"cron", "every"}:
            try:
                callables.signature(self.func).bind(*[None] * self.takes_context)
            except TypeError as error:
                raise InvalidJob(f"{self.name} recurs, so it is called without arguments: {error}.") from None

    def _check_call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Catch a misspelt argument now, and not after every attempt has failed on it."""
        shape = (len(args), *kwargs)
        if shape in self._fitting_calls:
            return
        if objection := self.signature.objection(len(args), kwargs):
            takes = ", ".join(self.signature.signature.parameters)
            said = f"{self.name}({takes}) cannot be called like this: {objection}."
            raise InvalidJob(f"{said} {self._likely_mistake(kwargs)}".rstrip())
        if len(self._fitting_calls) < _MOST_SHAPES:
            self._fitting_calls.add(shape)

    def _likely_mistake(self, kwargs: Mapping[str, Any]) -> str:
        parameters = self.signature.signature.parameters
        for option in _OPTIONS_OF_USING:
            if option in kwargs and option not in parameters:
                return f"For the option, write .using({option}=...).enqueue(...)."
        if next(iter(parameters), None) == "context" and not self.takes_context:
            return "If it is to get a context, declare it with takes_context=True."
        return ""

    def stored_defaults(self) -> dict[str, Any]:
        """The function's defaults as a payload would hold them, less those that it could not hold."""
        found = {}
        for name, parameter in self.signature.signature.parameters.items():
            if parameter.default is parameter.empty:
                continue
            with suppress(InvalidJob):
                value = self.converter.dump_argument(name, parameter.default) if self.converter else parameter.default
                found[name] = json.loads(payloads.encode_value(value))
        return found

    def parameters(self) -> calls.Parameters:
        # Not before the first enqueue, since a typed task's annotations may name what is defined further down.
        if not self._parameters:
            self._parameters.append(calls.parameters_of(self.signature, self.stored_defaults()))
        return self._parameters[0]

    def argument_names(self) -> Names:
        if not self._argument_names:
            signature = self.func and callables.job_signature(self.func, self.takes_context)
            positional = callables.positional_names(signature) if signature else []
            self._argument_names.append(Names(positional, self.converter.secret_names() if self.converter else ()))
        return self._argument_names[0]

    def declared_options(self) -> dict[str, Any]:
        """The options as JSON, for workers to record and pages to show. The queue is the one after ``ROUTES``."""
        plain = str | int | float | None
        found: dict[str, Any] = {
            name: value if isinstance(value, plain) else "a function" for name, value in self.options.items()
        }
        del found["name"]
        for name in found.keys() & set(ErrorRules._fields):
            found[name] = sorted(kind.__qualname__ for kind in self.options[name])
        if isinstance(self.expires, datetime):
            found["expires"] = self.expires.isoformat()
        found |= {option: hook.name for option, hook in self.hooks.items()}
        if self._routed_queue:
            found |= {"queue_name": self._routed_queue, "routed": True}
        return found

    @property
    def queue_name(self) -> str:
        return self._chosen_queue or self._routed_queue or self.options.get("queue_name") or "default"

    @property
    def has_own_queue(self) -> bool:
        """Whether its declaration or ``ROUTES`` names one."""
        return bool(self._routed_queue or self.options.get("queue_name"))

    @property
    def _routed_queue(self) -> str | None:
        return routes.queue_for(self.name, table) if (table := config().routes) else None

    @property
    def max_attempts(self) -> int:
        return int(self.options.get("max_attempts") or config().max_attempts)

    @property
    def expires(self) -> datetime | float | None:
        return self.options.get("expires")

    @property
    def policy(self) -> Policy:
        get, defaults = self.options.get, config()
        timeout = get("timeout", defaults.timeout)
        if self.blocks_writers:
            timeout = min(timeout or defaults.lease, defaults.lease / 3)
        backoff = get("backoff_base", defaults.backoff_base), get("backoff_max", defaults.backoff_max)
        stored_hooks = self._stored_hooks() if self.hooks else None
        return _shared_policy(get("on_crash", "retry"), *backoff, timeout, self._on_timeout, stored_hooks)

    def _stored_hooks(self) -> str:
        return hooks.encode(hooks.Hooks(**{option: hook._as_hook() for option, hook in self.hooks.items()}))

    def _as_hook(self) -> hooks.Hook:
        return hooks.Hook(
            task=self.name,
            queue=self.queue_name,
            priority=self.priority,
            max_attempts=self.max_attempts,
            policy=self.policy._replace(on_failure=None),
            delay=self.options.get("run_after", 0),
            limit=self.limit_of_stored(None),  # A worker works out one that depends on the arguments.
            backend=self.backend,
            known=bool(self.func),
            expires=self.options.get("expires"),
        )

    @property
    def blocks_writers(self) -> bool:
        """On SQLite an atomic job keeps every heartbeat waiting, so such jobs run briefly and one at a time."""
        if not self.atomic:
            return False
        from queueops.store import db

        return db.vendor().ONE_WRITER

    @property
    def limit_size(self) -> int | None:
        return _SQLITE_ATOMIC.size if self.blocks_writers else self.options.get("max_running")

    @property
    def limit_is_split(self) -> bool:
        """Whether a job's limit depends on its arguments."""
        return "max_running_by" in self.options and not self.blocks_writers

    def limit_of_stored(self, stored: Limit | None) -> Limit | None:
        """A job's limit under these options, without a call. None if it still lacks the value of ``max_running_by``."""
        if self.blocks_writers:
            return _SQLITE_ATOMIC
        if not (size := self.options.get("max_running")):
            return None
        whole_task = flow.fitted(self._limit_name)
        if not self.limit_is_split:
            return Limit(whole_task, size)
        if stored is None or stored.key in (whole_task, _SQLITE_ATOMIC.key):
            return None
        # A key that was too long has lost its middle, which may be a part of the name.
        has_this_name = stored.key.startswith(f"{self._limit_name}:"[:100])
        return Limit(stored.key, size) if has_this_name else None

    @property
    def _limit_name(self) -> str:
        return self.flow_keys.limit_name or self.name

    def flow_of_stored(self, payload: str, meta: str | None, stored: Flow | None) -> Flow:
        """A job's flow with the values that it lacks, and with its limit worked out afresh."""
        with self._masking(payload, meta):
            return self.flow_keys.filled_in(stored, payload, self._limit(payload))

    def _flow(self, payload: str, meta: str | None) -> Flow | None:
        """For a new job."""
        if self.flow_keys.limit_name and self.blocks_writers:
            raise InvalidJob(f"On SQLite all atomic jobs share one limit, so {self.name} can have no limit_name.")
        if not (self.flow_keys.used or self.flow_keys.has_functions):
            limit = self.limit_of_stored(None)
            return Flow(limit=limit) if limit else None
        with self._masking(payload, meta):
            return self.flow_keys.of(payload, self.parameters(), self._limit(payload))

    def _limit(self, payload: str) -> Limit | None:
        if not self.limit_is_split:
            return self.limit_of_stored(None)
        value = self.flow_keys.value("max_running_by", payload)
        return Limit(flow.fitted(f"{self._limit_name}:{value}"), self.options["max_running"])

    @contextmanager
    def _masking(self, payload: str, meta: str | None) -> Iterator[None]:
        """The error of a ``_by`` function is shown, logged or stored."""
        try:
            yield
        except InvalidJob as error:
            raise InvalidJob(
                mask_for(self.name, payload, meta, self.argument_names()).cut(str(error), 1000)
            ) from error.__cause__


def _checked_hook(option: str, hook: object) -> BaseTask:
    if is_django_task(hook):
        from queueops import backend  # needs django.tasks, which Django 5.2 has only with the backport

        hook = backend.as_hook(hook)
    if not isinstance(hook, BaseTask):
        raise InvalidJob(f"{option} takes a task, not {hook!r}.")
    ending = option.removeprefix("on_")
    if hook.flow_keys.unique:
        raise InvalidJob(f"{hook.name} is enqueued for each {ending}, so it cannot be unique or debounced.")
    times = hook.options.get("run_after"), hook.expires
    if hook.options.keys() & {"key", "meta"} or any(isinstance(time, datetime) for time in times):
        raise InvalidJob(
            f"{hook.name} is enqueued for each {ending}, so it can have no key, tenant, meta or fixed time."
        )
    if hook.func:
        # A decorator may supply some of the arguments of the function that it wraps.
        try:
            callables.signature(hook.func, follow_wrapped=False).bind(*[None] * hook.takes_context, job_id=0)
        except TypeError as error:
            raise InvalidJob(f"{option} is called as {hook.name}(job_id=...), which does not fit: {error}.") from None
    return hook
