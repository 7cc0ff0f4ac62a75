"""``@task``. Importable before Django is set up, so the store is imported where it is used."""

import copy
import functools
import inspect
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import datetime
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    Literal,
    ParamSpec,
    Self,
    TypeVar,
    Unpack,
    overload,
)

from asgiref.sync import async_to_sync, iscoroutinefunction, sync_to_async

from queueops import registry
from queueops.conf import config
from queueops.context import Context
from queueops.exceptions import InvalidJob
from queueops.masking import mask_for
from queueops.registry import middleware
from queueops.rules import callables, flow, hooks, options, payloads, routes
from queueops.rules.declarations import Duration, Options, checked
from queueops.rules.errors import ErrorRules
from queueops.rules.flow import Flow
from queueops.rules.flow_keys import FlowKeys
from queueops.rules.options import Limit, Policy
from queueops.rules.origins import Origin, origin_of
from queueops.rules.requests import Request
from queueops.rules.text import message_of, storable
from queueops.rules.typed import Converter

if TYPE_CHECKING:
    from queueops.models import Job

P = ParamSpec("P")
R = TypeVar("R")

_SQLITE_ATOMIC = Limit("atomic jobs on SQLite", 1)
_shared_policy = functools.lru_cache(Policy)  # one object for all the requests of a batch, which is spooled once


class Task(Generic[P, R]):
    """A function that can be run as a job. ``func`` is None for a name that this process does not know."""

    def __init__(
        self, func: Callable[..., R] | None, given: Options, takes_context: bool = False, backend: str | None = None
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
        self.flow_keys = FlowKeys(self.options)
        self._on_timeout = self.error_rules.on_timeout
        self.on_failure = _checked_hook(self.options["on_failure"]) if "on_failure" in self.options else None

    def __repr__(self) -> str:
        return f"<Task {self.name}>"

    if not TYPE_CHECKING:  # for a type checker a task stays uncallable

        def __call__(self, *args, **kwargs):
            raise TypeError(f"{self.name} is a task: use .enqueue() to make a job of it, or .call() to run it here.")

    def using(
        self,
        *,
        key: str | None = None,
        queue_name: str | None = None,
        priority: int | None = None,
        run_after: datetime | Duration | None = None,
        max_attempts: int | None = None,
        meta: Mapping[str, Any] | None = None,
        expires: datetime | Duration | None = None,
    ) -> Self:
        """A copy of the task with other options.

        ``run_after`` is a time, or a delay from the enqueue. ``expires`` is a time, or a delay from falling due.
        """
        changed = copy.copy(self)
        changed.options = dict(self.options)
        if key is not None:
            if self.flow_keys.unique:
                raise InvalidJob(f"{self.name} is unique, which merges enqueues, so its jobs can have no key.")
            changed.options["key"] = options.name("The key", key, 255)
        if queue_name is not None:
            changed._chosen_queue = options.queue_name(queue_name)
        if priority is not None:
            changed.priority = options.priority(priority)
        if run_after is not None:
            changed.options["run_after"] = options.when("run_after", run_after)
        if max_attempts is not None:
            changed.options["max_attempts"] = options.whole("max_attempts", max_attempts)
        if expires is not None:
            changed.options["expires"] = flow.checked_expiry(expires)
        if meta is not None:
            added = payloads.decode_meta(payloads.encode_meta(meta))
            changed.options["meta"] = payloads.encode_meta(payloads.decode_meta(self.options.get("meta")) | added)
        given = {"queue": queue_name, "priority": priority, "max_attempts": max_attempts, "expires": expires}
        changed._chosen = self._chosen | {name for name, value in given.items() if value is not None}
        return changed

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> "Job":
        """Store a job. It joins the caller's transaction, if there is one."""
        from queueops.store.enqueue import enqueue

        return enqueue(self.request(args, kwargs, own_errors=True))

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> "Job":
        return await sync_to_async(self.enqueue)(*args, **kwargs)

    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> Request:
        """A checked request for ``enqueue_many``."""
        return self.request(args, kwargs, own_errors=True)

    def call(self, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        """Run the function here and now, without a job. Its steps simply run."""
        func: Any = self.func
        value = func(Context.detached(), *args, **kwargs) if self.takes_context else func(*args, **kwargs)
        return async_to_sync(awaited)(value) if inspect.isawaitable(value) else value

    def request(self, args: Sequence[Any], kwargs: Mapping[str, Any], *, own_errors: bool = False) -> Request:
        """Every way to enqueue comes through here, and so through each middleware's ``on_enqueue``.

        What that raises becomes an ``InvalidJob``, which any interface can show. With ``own_errors`` it stays as it
        is, for the project's code to catch.
        """
        registry.refuse_if_replaced(self)
        if self.converter:
            args, kwargs = self.converter.dump_call(args, kwargs)
        payload = payloads.encode_call(args, kwargs)
        get, limit = self.options.get, self.limit_for(payload, strict=True)
        return Request(
            self.name, self.queue_name, self.priority, payload, self.max_attempts, self.policy,
            get("key"), get("run_after", 0), limit, self.backend,
            self.func is None and "max_attempts" not in self.options, self.func is not None,
            self._full_meta(own_errors), chosen=self._chosen,
            flow=self._flow(payload, get("meta"), limit), debounce=self.flow_keys.debounce,
            expires=get("expires"),
        )  # fmt: skip

    def _full_meta(self, own_errors: bool) -> str | None:
        given: str | None = self.options.get("meta")
        if not (methods := middleware.installed().on_enqueue):
            return given
        meta = payloads.decode_meta(given)
        for path, on_enqueue in methods:
            try:
                on_enqueue(self, meta)
            except Exception as error:
                if own_errors:
                    raise
                said = f"{type(error).__name__}: {storable(message_of(error), 500)}".removesuffix(": ")
                raise InvalidJob(f"The middleware {path} refused the job: {said}") from error
        try:
            return payloads.encode_meta(meta)
        except InvalidJob as error:
            raise InvalidJob(f"After the middleware's on_enqueue, {error}") from None

    def arguments(self, payload: str) -> tuple[Sequence[Any], Mapping[str, Any]]:
        """A stored payload, as the function takes it."""
        args, kwargs = json.loads(payload)
        return self.converter.load_call(args, kwargs) if self.converter else (args, kwargs)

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
        if self.on_failure:
            found["on_failure"] = self.on_failure.name
        if self._routed_queue:
            found |= {"queue_name": self._routed_queue, "routed": True}
        return found

    @property
    def queue_name(self) -> str:
        return self._chosen_queue or self._routed_queue or self.options.get("queue_name") or "default"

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
        hook = self.on_failure and hooks.encode(self.on_failure._as_hook())
        return _shared_policy(get("on_crash", "retry"), *backoff, timeout, self._on_timeout, hook)

    def _as_hook(self) -> hooks.Hook:
        # A limit that depends on the arguments is worked out when a worker claims the job.
        limit = None if "max_running_by" in self.options else self.limit_for("", strict=False)
        policy, delay = self.policy._replace(on_failure=None), self.options.get("run_after", 0)
        return hooks.Hook(
            self.name,
            self.queue_name,
            self.priority,
            self.max_attempts,
            policy,
            delay,
            limit,
            self.backend,
            bool(self.func),
            self.options.get("expires"),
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

    def limit_for(self, payload: str, *, strict: bool) -> Limit | None:
        """If ``max_running_by`` raises, ``strict`` refuses the job; otherwise all such jobs share one limit."""
        if self.blocks_writers:
            return _SQLITE_ATOMIC
        if not (size := self.options.get("max_running")):
            return None
        key = self.name
        if by := self.options.get("max_running_by"):
            try:
                args, kwargs = self.arguments(payload)
                key = f"{self.name}:{by(*args, **kwargs)}"
            except Exception as error:
                if strict:
                    raise InvalidJob(f"max_running_by of {self.name} failed on these arguments: {error!r}") from error
        return Limit(flow.fitted(key), size)

    def flow_of_stored(self, payload: str, meta: str | None) -> Flow:
        """For a job that was enqueued without it."""
        return self._flow(payload, meta, self.limit_for(payload, strict=False)) or Flow()

    def _flow(self, payload: str, meta: str | None, limit: Limit | None) -> Flow | None:
        """The error is masked, because it is shown, logged or stored."""
        try:
            return self.flow_keys.of(payload, self.arguments, limit)
        except InvalidJob as error:
            raise InvalidJob(mask_for(self.name, payload, meta).cut(str(error), 1000)) from error.__cause__


def _checked_hook(hook: object) -> Task[..., Any]:
    if not isinstance(hook, Task):
        raise InvalidJob(f"on_failure takes a task, declared with @queueops.task, not {hook!r}.")
    if hook.flow_keys.unique:
        raise InvalidJob(f"{hook.name} is enqueued for each failure, so it cannot be unique or debounced.")
    times = hook.options.get("run_after"), hook.expires
    if hook.options.keys() & {"key", "meta"} or any(isinstance(time, datetime) for time in times):
        raise InvalidJob(f"{hook.name} is enqueued for each failure, so it can have no key, meta or fixed time.")
    if hook.func:
        # A decorator may supply some of the arguments of the function that it wraps.
        try:
            callables.signature(hook.func, follow_wrapped=False).bind(*[None] * hook.takes_context, job_id=0)
        except TypeError as error:
            raise InvalidJob(f"on_failure is called as {hook.name}(job_id=...), which does not fit: {error}.") from None
    return hook


async def awaited(value: Awaitable[R]) -> R:
    """Any awaitable, as the coroutine function that ``async_to_sync`` needs."""
    return await value


@overload
def task(func: Callable[P, R], /) -> Task[P, R]: ...
@overload
def task(
    *, takes_context: Literal[True], **given: Unpack[Options]
) -> Callable[[Callable[Concatenate[Context, P], R]], Task[P, R]]: ...
@overload
def task(
    *, takes_context: Literal[False] = False, **given: Unpack[Options]
) -> Callable[[Callable[P, R]], Task[P, R]]: ...
def task(func: Any = None, /, *, takes_context: bool = False, **given: Unpack[Options]) -> Any:
    """Declare a function as a task, bare or with options."""

    def declare(func: Callable[..., Any]) -> Task[..., Any]:
        if not callable(func):
            raise TypeError(f"@task takes a function, not {func!r}; options go by keyword, as in @task(name=...).")
        declared: Task[..., Any] = Task(func, given, takes_context)
        if declared.options.keys() & {"cron", "every"}:
            try:
                callables.signature(func).bind(*[None] * takes_context)
            except TypeError as error:
                raise InvalidJob(f"{declared.name} recurs, so it is called without arguments: {error}.") from None
        declared.origin = origin_of(func)
        registry.register(declared)
        return declared

    return declare if func is None else declare(func)
