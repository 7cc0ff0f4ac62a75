"""``@task``. Importable before Django is set up, so the store is imported where it is used."""

import copy
import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Literal, ParamSpec, Self, TypeVar, Unpack, overload

from asgiref.sync import async_to_sync, sync_to_async

from queueops import registry
from queueops.context import Context
from queueops.declare import secrets
from queueops.declare.base import BaseTask
from queueops.exceptions import InvalidJob
from queueops.registry import middleware
from queueops.rules import callables, flow, options, payloads
from queueops.rules.annotations import Unset
from queueops.rules.declarations import Duration, Options
from queueops.rules.origins import origin_of
from queueops.rules.requests import Request

if TYPE_CHECKING:
    from queueops.models import Job

P = ParamSpec("P")
R = TypeVar("R")


class Task(BaseTask, Generic[P, R]):
    """A function that can be run as a job. ``func`` is None for a name that this process does not know."""

    func: Callable[..., R] | None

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
        return async_to_sync(_awaited)(value) if inspect.isawaitable(value) else value

    def request(self, args: Sequence[Any], kwargs: Mapping[str, Any], *, own_errors: bool = False) -> Request:
        """Every way to enqueue comes through here, and so through each middleware's ``on_enqueue``.

        What that raises becomes an ``InvalidJob``, which any interface can show. With ``own_errors`` it stays as it
        is, for the project's code to catch.
        """
        registry.refuse_if_replaced(self)
        payload_all_set = None
        if self.converter:
            if "key" in self.options:
                with suppress(InvalidJob):
                    payload_all_set = payloads.encode_call(*self.converter.dump_call(args, kwargs, Unset.AS_SET))
            args, kwargs = self.converter.dump_call(args, kwargs)
        payload = payloads.encode_call(args, kwargs)
        given_meta = self.options.get("meta")
        limit, job_flow = self._limit_and_flow(payload, given_meta)
        meta = middleware.meta_after_on_enqueue(self, given_meta, own_errors=own_errors)
        return Request(
            task=self.name,
            queue=self.queue_name,
            priority=self.priority,
            payload=payload,
            max_attempts=self.max_attempts,
            policy=self.policy,
            key=self.options.get("key"),
            run_after=self.options.get("run_after", 0),
            limit=limit,
            backend=self.backend,
            provisional=self.func is None and "max_attempts" not in self.options,
            known=self.func is not None,
            meta=secrets.listed_in_meta(self, payload, meta),
            chosen=self._chosen,
            flow=job_flow,
            debounce=self.flow_keys.debounce,
            expires=self.options.get("expires"),
            parameters=self.parameters(),
            incidental=middleware.installed().incidental,
            payload_all_set=payload_all_set,
        )


async def _awaited(value: Awaitable[R]) -> R:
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
