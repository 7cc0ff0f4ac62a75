"""The calls that a handler may make. Their work is done by ``InnerContext``."""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

from queueops.rules.declarations import Duration, ExceptionTypes
from queueops.rules.requests import Request
from queueops.rules.states import State

if TYPE_CHECKING:
    from django.db.models import Manager, QuerySet

    from queueops.context.inner import InnerContext
    from queueops.declare.result_types import RequestOf
    from queueops.models import Batch

T = TypeVar("T")


class Context:
    """One attempt at a job. A task with `takes_context=True` gets it as its first argument.

    `once`, `checkpoint`, `iterate`, `run`, `gather`, `receive` and `suspend` are *steps*: named calls whose outcome
    is stored with the job.

    Each has a twin for `async def` tasks. Each raises `StepError` if its name was already used in
    this attempt, inside a transaction, or under `atomic=True`. Each takes `replaces`, for a deploy under unfinished
    jobs: the step's former name, or `()` for a step that is new.
    """

    def __init__(self, inner: "InnerContext") -> None:
        self._inner = inner

    def __repr__(self) -> str:
        return f"<Context of job {self.job_id}, attempt {self.attempt}>"

    # The job

    @property
    def job_id(self) -> int:
        """The job's id. It is 0 in `task.call()`."""
        return self._inner.job_id

    @property
    def key(self) -> str:
        """The job's idempotency key, or else a random one. It is the same in every attempt: pass it to providers."""
        return self._inner.claim.key

    @property
    def attempt(self) -> int:
        """Which attempt this is, from 1. It starts over after a requeue, a wait, or a chunk of `iterate`."""
        return self._inner.attempt

    @property
    def due_at(self) -> datetime:
        """When the job first fell due or, for a schedule, the time of its tick. It is the same in every attempt.

        In `task.call()` it is the present.
        """
        return self._inner.due_at

    @property
    def max_attempts(self) -> int:
        """How many attempts the job may have."""
        return self._inner.max_attempts

    @property
    def queue_name(self) -> str:
        """The job's queue."""
        return self._inner.queue_name

    @property
    def meta(self) -> dict[str, Any]:
        """What `using(meta=...)` and middleware gave the job. Changes to it are not stored."""
        return self._inner.meta

    @property
    def batch(self) -> "Batch | None":
        """For the `then` job of a batch, that batch. Otherwise `None`."""
        return self._inner.batch

    def progress(self, done: float, total: float | None, note: str = "", *, data: Any = None) -> None:
        """Show how far the job is, on the dashboard and in `job.progress`. It is cheap enough for a tight loop.

        Args:
            done: How much is done.
            total: How much there is, or `None` if that is unknown.
            note: Up to 200 characters.
            data: A JSON value of up to 4 KiB, for a page of your own. Its secrets are masked, as the note's are.

        Raises:
            ValueError: `done` or `total` is not a finite number, or `data` is too large or is not JSON.
        """
        self._inner.progress(done, total, note, data)

    def state_after(self, error: BaseException | None) -> State:
        """The state that the job gets if this attempt ends in `error`. Pass `None` if the handler has returned.

        It does not know of a cancel that the handler has not been told of.
        """
        return self._inner.state_after(error)

    def is_final_failure(self, error: BaseException | None) -> bool:
        """Whether raising `error` now would leave the job dead or quarantined."""
        return self._inner.is_final_failure(error)

    # Stopping

    @property
    def aborted(self) -> bool:
        """Whether the worker wants the handler to stop: for a timeout, a cancel, a lost lease or a shutdown.

        A handler that has seen `True` is never recorded as completed.
        """
        return self._inner.aborted

    def check(self) -> None:
        """Raise `Aborted` if the worker wants the handler to stop. Call it in long loops."""
        self._inner.check()

    def sleep(self, seconds: float | timedelta) -> None:
        """Like `time.sleep`, but an abort ends it at once by raising `Aborted`. For long sleeps, use `suspend`."""
        self._inner.sleep(seconds)

    # Side effects

    def once(
        self,
        name: str,
        fn: Callable[[], T],
        retry_on: ExceptionTypes = (),
        *,
        discard_on: ExceptionTypes = (),
        check: Callable[[], Any] | None = None,
        replaces: str | Sequence[str] | None = None,
    ) -> T:
        """Call `fn` at most once for this job. Later attempts get its stored result.

        If `fn` is cut off, or raises an error that is not named here, nobody knows whether its effect happened.
        The job is then quarantined, even if the handler catches the error.

        Args:
            name: The step's name, up to 100 characters.
            fn: It takes no arguments, and returns a JSON value.
            retry_on: Errors that mean "it did not happen, so try again", such as a refused connection.
            discard_on: Errors that mean "it did not happen, and will not", such as a declined card. Unless the
                handler catches one, the job is cancelled and nobody is alerted.
            check: Asks the outside system instead of a person, in the next attempt. It returns the step's result, or
                raises `NotHappened`.
            replaces: The step's former name, or `()` if it is new.

        Returns:
            What `fn` returned, after a trip through JSON.
        """
        return cast(T, self._inner.once(name, fn, retry_on, discard_on=discard_on, check=check, replaces=replaces))

    @overload
    async def aonce(
        self,
        name: str,
        fn: Callable[[], Awaitable[T]],
        retry_on: ExceptionTypes = (),
        *,
        discard_on: ExceptionTypes = (),
        check: Callable[[], Any] | None = None,
        replaces: str | Sequence[str] | None = None,
    ) -> T: ...
    @overload
    async def aonce(
        self,
        name: str,
        fn: Callable[[], T],
        retry_on: ExceptionTypes = (),
        *,
        discard_on: ExceptionTypes = (),
        check: Callable[[], Any] | None = None,
        replaces: str | Sequence[str] | None = None,
    ) -> T: ...
    async def aonce(
        self,
        name: str,
        fn: Callable[[], Awaitable[T] | T],
        retry_on: ExceptionTypes = (),
        *,
        discard_on: ExceptionTypes = (),
        check: Callable[[], Any] | None = None,
        replaces: str | Sequence[str] | None = None,
    ) -> T:
        """`once` for an async task. It awaits what `fn` or `check` returns, if that can be awaited."""
        step = self._inner.aonce(name, fn, retry_on, discard_on=discard_on, check=check, replaces=replaces)
        return cast(T, await step)

    # Long jobs

    def iterate(
        self,
        name: str,
        source: "QuerySet[Any, T] | Manager[Any] | Sequence[T]",
        fn: Callable[[list[T]], object],
        chunk: int = 100,
        atomic: bool = False,
        *,
        replaces: str | Sequence[str] | None = None,
    ) -> int:
        """Call `fn` with each chunk of `source`, and store a cursor, from which every later attempt goes on.

        Each chunk reports progress, and renews the job's attempts and its timeout. Between chunks the job can be
        paused, and yields its slot to jobs that wait. Its handler then runs again from the top.

        Args:
            name: The step's name.
            source: A queryset, which is read in the order of its primary key, or a sequence.
            fn: It takes a list of items, and may start no step.
            chunk: How many items at a time.
            atomic: Commit what `fn` writes together with the cursor, exactly once. Otherwise a chunk that was cut
                off is repeated.
            replaces: The step's former name, or `()` if it is new.

        Returns:
            How many items there were, in all attempts.
        """
        return self._inner.iterate(name, source, fn, chunk, atomic, replaces)

    async def aiterate(
        self,
        name: str,
        source: "QuerySet[Any, T] | Manager[Any] | Sequence[T]",
        fn: Callable[[list[T]], object],
        chunk: int = 100,
        atomic: bool = False,
        *,
        replaces: str | Sequence[str] | None = None,
    ) -> int:
        """`iterate` for an async task. A plain `fn` runs in a thread, and `atomic=True` needs one."""
        return await self._inner.aiterate(name, source, fn, chunk, atomic, replaces)

    # Workflows

    def checkpoint(self, name: str, fn: Callable[[], T], *, replaces: str | Sequence[str] | None = None) -> T:
        """Call `fn` and store its JSON result, so that every later attempt gets the same one.

        Use it for a query, the clock or a random number. `fn` must be safe to repeat: an error or a crash in it is an
        ordinary one.
        """
        return cast(T, self._inner.checkpoint(name, fn, replaces=replaces))

    @overload
    async def acheckpoint(
        self, name: str, fn: Callable[[], Awaitable[T]], *, replaces: str | Sequence[str] | None = None
    ) -> T: ...
    @overload
    async def acheckpoint(
        self, name: str, fn: Callable[[], T], *, replaces: str | Sequence[str] | None = None
    ) -> T: ...
    async def acheckpoint(
        self, name: str, fn: Callable[[], Awaitable[T] | T], *, replaces: str | Sequence[str] | None = None
    ) -> T:
        """`checkpoint` for an async task. It awaits what `fn` returns, if that can be awaited."""
        return cast(T, await self._inner.acheckpoint(name, fn, replaces=replaces))

    def run(self, name: str, request: "RequestOf[T]", *, replaces: str | Sequence[str] | None = None) -> T:
        """Enqueue what `task.prepare()` made, suspend this job until that one has ended, and return its result.

        Raises:
            JobFailed: That job is dead or cancelled.
            InvalidJob: The request has a key, or its task is unique.
        """
        return cast(T, self._inner.run(name, request, replaces=replaces))

    async def arun(self, name: str, request: "RequestOf[T]", *, replaces: str | Sequence[str] | None = None) -> T:
        """`run` for an async task."""
        return cast(T, await self._inner.arun(name, request, replaces=replaces))

    def gather(
        self,
        name: str,
        requests: Iterable[Request],
        allow_failures: bool = False,
        *,
        replaces: str | Sequence[str] | None = None,
    ) -> "Batch":
        """Enqueue many jobs as a batch, suspend this job until they have ended, and return the batch.

        Args:
            name: The step's name.
            requests: What `task.prepare()` made. They are read only the first time.
            allow_failures: Go on even if some did not complete. Otherwise this job is dead then.
            replaces: The step's former name, or `()` if it is new.

        Raises:
            InvalidJob: A request has a key, or its task is unique.
        """
        return self._inner.gather(name, requests, allow_failures, replaces=replaces)

    async def agather(
        self,
        name: str,
        requests: Iterable[Request] | AsyncIterable[Request],
        allow_failures: bool = False,
        *,
        replaces: str | Sequence[str] | None = None,
    ) -> "Batch":
        """`gather` for an async task. It also takes an async generator."""
        return await self._inner.agather(name, requests, allow_failures, replaces=replaces)

    def receive(
        self, name: str, timeout: datetime | Duration | None = None, *, replaces: str | Sequence[str] | None = None
    ) -> Any:
        """Suspend this job until `queueops.send` gives it a value under `name`, and return that value.

        Args:
            name: The step's name, which the sender uses too.
            timeout: A time, or a delay from when the step is first reached. `None` waits for ever.
            replaces: The step's former name, or `()` if it is new.

        Raises:
            TimeoutError: No value came in time.
        """
        return self._inner.receive(name, timeout, replaces=replaces)

    async def areceive(
        self, name: str, timeout: datetime | Duration | None = None, *, replaces: str | Sequence[str] | None = None
    ) -> Any:
        """`receive` for an async task."""
        return await self._inner.areceive(name, timeout, replaces=replaces)

    def suspend(self, name: str, until: datetime | Duration, *, replaces: str | Sequence[str] | None = None) -> None:
        """Sleep without holding a slot: until a time, or for a delay from when the step is first reached."""
        self._inner.suspend(name, until, replaces=replaces)

    async def asuspend(
        self, name: str, until: datetime | Duration, *, replaces: str | Sequence[str] | None = None
    ) -> None:
        """`suspend` for an async task."""
        await self._inner.asuspend(name, until, replaces=replaces)
