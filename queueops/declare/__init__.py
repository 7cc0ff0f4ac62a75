"""``@task``. Importable before Django is set up, so the store is imported where it is used."""

import copy
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    Self,
    TypeVar,
    Unpack,
    cast,
    overload,
)

from asgiref.sync import async_to_sync, sync_to_async

from queueops import registry
from queueops.context import Context
from queueops.context.base import current
from queueops.context.inner import InnerContext
from queueops.declare import secrets
from queueops.declare.base import BaseTask
from queueops.exceptions import InvalidJob
from queueops.registry import middleware
from queueops.rules import flow, options, tenants
from queueops.rules.arguments import payloads
from queueops.rules.arguments.annotations import Unset
from queueops.rules.declarations import Duration, Options
from queueops.rules.origins import origin_of
from queueops.rules.requests import Request
from queueops.rules.tenants import Tenant

if TYPE_CHECKING:
    from queueops.declare.result_types import JobOf, RequestOf

P = ParamSpec("P")
R = TypeVar("R")

# What to write in place of a method of Celery's tasks.
_FROM_CELERY = {
    "delay": ".enqueue(...)",
    "delay_on_commit": ".enqueue(...), which commits with your transaction",
    "apply_async": ".using(run_after=..., queue_name=...).enqueue(...)",
    "apply_async_on_commit": ".using(...).enqueue(...), which commits with your transaction",
    "apply": ".call(...)",
    "s": ".prepare(...)",
    "si": ".prepare(...)",
}


class Task(BaseTask, Generic[P, R]):
    """A function that can be run as a job. `@queueops.task` makes one.

    Attributes:
        name: What its jobs are stored under.
        queue_name: The queue that its jobs go to.
        is_async: Whether its function is an `async def`.
        func: The function. It is `None` for a name that this process does not know.
    """

    func: Callable[..., Any] | None

    def __repr__(self) -> str:
        return f"<Task {self.name}>"

    if not TYPE_CHECKING:  # For a type checker a task stays uncallable, and has no further attributes.

        def __call__(self, *args, **kwargs):
            raise TypeError(f"{self.name} is a task: use .enqueue() to make a job of it, or .call() to run it here.")

        def __getattr__(self, name):
            if name in _FROM_CELERY:
                raise AttributeError(f"{self.name} is a queueops task, which has no .{name}. Use {_FROM_CELERY[name]}.")
            return self.__getattribute__(name)  # The look-up fails again, with Python's own message.

    def using(
        self,
        *,
        key: str | None = None,
        queue_name: str | None = None,
        priority: int | None = None,
        run_after: datetime | Duration | None = None,
        max_attempts: int | None = None,
        tenant: Tenant | None = None,
        meta: Mapping[str, Any] | None = None,
        expires: datetime | Duration | None = None,
    ) -> Self:
        """A copy of the task, with other options for the jobs that it enqueues.

        Args:
            key: An idempotency key of up to 255 characters. The same key never makes a second job.
            queue_name: It overrides the declaration and `ROUTES`.
            priority: From -100 to 100. Higher goes first.
            run_after: An aware time, or a delay from the enqueue.
            max_attempts: The attempt limit.
            tenant: Whose jobs they are: text of up to 255 characters, an integer or a UUID. It is `meta["tenant"]`.
            meta: A JSON object for middleware and `context.meta`. It adds to that of an earlier `using`.
            expires: An aware time, or a delay from falling due. A job that is still waiting then never starts.

        Raises:
            InvalidJob: An option has a bad value.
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
            if self.backend and max_attempts > 1 and not self.error_rules.retry_on:
                raise InvalidJob(f"{self.name} does not retry errors. Give max_attempts in its @task instead.")
        if expires is not None:
            changed.options["expires"] = flow.checked_expiry(expires)
        if meta is not None or tenant is not None:
            added = _meta_with_tenant({} if meta is None else meta, tenant)
            changed.options["meta"] = payloads.encode_meta(payloads.decode_meta(self.options.get("meta")) | added)
        given = {"queue": queue_name, "priority": priority, "max_attempts": max_attempts, "expires": expires}
        changed._chosen = self._chosen | {name for name, value in given.items() if value is not None}
        return changed

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> "JobOf[R]":
        """Store a job that calls the function with these arguments. It commits or rolls back with your transaction.

        Returns:
            The new `Job`. Under a key that is taken, or for a unique task, it may be an earlier one.

        Raises:
            InvalidJob: The arguments do not fit the function, are not JSON, or are over 1 MiB.
            IdempotencyConflict: The key belongs to another request.
        """
        from queueops.store.jobs.enqueue import enqueue

        return cast("JobOf[R]", enqueue(self.request(args, kwargs, own_errors=True)))

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> "JobOf[R]":
        """`enqueue` for async code."""
        return await sync_to_async(self.enqueue)(*args, **kwargs)

    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> "RequestOf[R]":
        """Make a *request*: a call that is checked but not stored. Batches, workflows and schedules take these.

        Raises:
            InvalidJob: As `enqueue` does.
        """
        return cast("RequestOf[R]", self.request(args, kwargs, own_errors=True))

    def call(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run the function here and now, without a job, and return its result. Its `once` steps simply run.

        Raises:
            StepError: It is a workflow, which cannot wait without a job. In a test, enqueue it and use `run_jobs`.
        """
        func: Any = self.func
        value = func(Context(InnerContext.detached()), *args, **kwargs) if self.takes_context else func(*args, **kwargs)
        return cast(R, async_to_sync(_awaited)(value) if inspect.isawaitable(value) else value)

    def request(self, args: Sequence[Any], kwargs: Mapping[str, Any], *, own_errors: bool = False) -> Request:
        """Every way to enqueue comes through here, and so through each middleware's ``on_enqueue``.

        What that raises becomes an ``InvalidJob``, which any interface can show. With ``own_errors`` it stays as it
        is, for the project's code to catch.
        """
        registry.refuse_if_replaced(self)
        if self.why_not_by_hand:
            raise InvalidJob(self.why_not_by_hand)
        payload_all_set = None
        if self.converter:
            if "key" in self.options:
                with suppress(InvalidJob):
                    payload_all_set = payloads.encode_call(*self.converter.dump_call(args, kwargs, Unset.AS_SET))
            args, kwargs = self.converter.dump_call(args, kwargs)
        payload = payloads.encode_call(args, kwargs)
        self._check_call(args, kwargs)
        given_meta = self.options.get("meta")
        job_flow = self._flow(payload, given_meta)
        meta = middleware.meta_after_on_enqueue(self, given_meta, own_errors=own_errors)
        if parent := current.get():
            meta = tenants.inherited(meta, parent.claim.meta)
        return Request(
            task=self.name,
            queue=self.queue_name,
            priority=self.priority,
            payload=payload,
            max_attempts=self.max_attempts,
            policy=self.policy,
            key=self.options.get("key"),
            run_after=self.options.get("run_after", 0),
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


def _meta_with_tenant(meta: Mapping[str, Any], tenant: Tenant | None) -> dict[str, Any]:
    checked = payloads.decode_meta(payloads.encode_meta(meta))
    if tenant is not None:
        given = tenants.checked(tenant)
        if checked.setdefault(payloads.TENANT, given) != given:
            raise InvalidJob('tenant and meta["tenant"] differ. Give one of them.')
    return checked


async def _awaited(value: Awaitable[R]) -> R:
    """Any awaitable, as the coroutine function that ``async_to_sync`` needs."""
    return await value


# For type checkers, the result of an `async def` task is what its coroutine returns.


class _Decorator(Protocol):
    @overload
    def __call__(self, func: Callable[P, Coroutine[Any, Any, R]], /) -> Task[P, R]: ...
    @overload
    def __call__(self, func: Callable[P, R], /) -> Task[P, R]: ...


class _DecoratorWithContext(Protocol):
    @overload
    def __call__(self, func: Callable[Concatenate[Context, P], Coroutine[Any, Any, R]], /) -> Task[P, R]: ...
    @overload
    def __call__(self, func: Callable[Concatenate[Context, P], R], /) -> Task[P, R]: ...


@overload
def task(func: Callable[P, Coroutine[Any, Any, R]], /) -> Task[P, R]: ...
@overload
def task(func: Callable[P, R], /) -> Task[P, R]: ...
@overload
def task(*, takes_context: Literal[True], **given: Unpack[Options]) -> _DecoratorWithContext: ...
@overload
def task(*, takes_context: Literal[False] = False, **given: Unpack[Options]) -> _Decorator: ...
def task(func: Any = None, /, *, takes_context: bool = False, **given: Unpack[Options]) -> Any:
    """Declare a `def` or an `async def` as a task: `@queueops.task`, or `@queueops.task(max_attempts=5)`.

    A duration is seconds or a `timedelta`. An option that ends in `_by` is a function of the task's arguments.

    Keyword Args:
        name (str): What jobs are stored under. Default: `module.function`. Set it before you move a function.
        takes_context (bool): Pass a `Context` as the first argument.
        typed (bool): Check and convert the arguments and the result by their annotations.
        queue_name (str): Default: `"default"`.
        priority (int): From -100 to 100, and higher goes first. Default: 0.
        max_attempts (int): Default: `MAX_ATTEMPTS`, 10. An attempt counts from its start, so 1 never starts twice.
        backoff_base (duration): The first retry's delay, which then doubles. Default: `BACKOFF_BASE`, 5 s.
        backoff_max (duration): The longest delay. Default: `BACKOFF_MAX`, an hour.
        timeout (duration): For each attempt, or `None` for no limit. Default: `TIMEOUT`, an hour.
        retry_on (exceptions): Only these retry, and any other makes a dead letter at once. Default: all retry.
        discard_on (exceptions): Expected errors, which cancel the job and alert nobody.
        on_failure (Task): It is enqueued with `job_id=` when the job has failed for good.
        on_cancel (Task): Likewise when a job that has started is cancelled, to release what it took.
        keep (duration): For how long a completed or cancelled job is kept, or `None` for ever.
            Default: `KEEP_COMPLETED`, 7 days.
        breaker (bool | str): Hold its jobs back while they keep failing. Tasks that give the same name share one.
        on_crash (str): `"retry"`, the default, or `"quarantine"` to never repeat a job that was cut off.
        atomic (bool): Commit the handler's database writes together with the job's completion.
        isolate (bool): Give each job a process of its own.
        cron (str): Run on this schedule, without arguments.
        timezone (str): In which to read `cron`. Default: `TIME_ZONE`.
        every (duration): Run at this interval, without arguments.
        overlap (str): `"allow"`, the default, or `"skip"` to drop a tick while the last job is unfinished.
        max_running (int): At most so many jobs run at once, across all workers.
        max_running_by (function): Count `max_running` for each value that this returns.
        limit_name (str): Tasks with the same name share their `max_running`.
        rate (str): At most so many starts, as in `"5/s"`, `"100/m"`, `"10/h"` or `"1/d"`.
        rate_by (function): Count `rate` for each value that this returns.
        rate_name (str): Tasks with the same name share their rate.
        ordered_by (function): Jobs with the same value run one at a time, in order.
        line_name (str): Tasks with the same name share their lines.
        unique (bool): Merge an enqueue into a waiting job with the same arguments.
        unique_by (function): Merge by what this returns instead.
        debounce (duration): As `unique`, and start once enqueues have paused for so long.
        debounce_max (duration): But no later than this after the first. Default: ten times `debounce`.
        expires (duration): A job that is still waiting so long after it fell due never starts.

    Raises:
        InvalidJob: An option has a bad value, or the name is taken.
        TypeError: There is no such option.
    """

    def declare(func: Callable[..., Any]) -> Task[..., Any]:
        if not callable(func):
            raise TypeError(f"@task takes a function, not {func!r}; options go by keyword, as in @task(name=...).")
        declared: Task[..., Any] = Task(func, given, takes_context)
        declared.check_recurrence()
        declared.origin = origin_of(func)
        registry.register(declared)
        return declared

    return declare if func is None else declare(func)
