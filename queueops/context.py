"""What a handler gets with ``takes_context=True``."""

import asyncio
import functools
import inspect
import json
import math
import secrets
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, Protocol, Self

from queueops.exceptions import Aborted, InvalidJob, StepError, UncertainOutcome
from queueops.masking import mask_for
from queueops.rules import options, payloads
from queueops.rules.declarations import ExceptionTypes
from queueops.rules.endings import CANCELLED, LEASE_LOST, Decision, Ending, Facts, Outcome, decide
from queueops.rules.errors import ErrorRules
from queueops.rules.masks import Mask
from queueops.rules.states import STOPPED, State
from queueops.rules.text import message_of
from queueops.store.records import Claim, Mark, Permit, StepAction, StepReply

_STOPPED_BEFORE = "The handler was stopped just before the step."
_SLOW_MARK = 0.25  # seconds
_ANY_ERROR_RETRIES, _RETURNED = ErrorRules(), Outcome(Ending.RETURNED)


class Link(Protocol):
    """How an attempt reaches the store: through the worker, or directly in a test."""

    def mark(self, mark: Mark) -> Future[StepReply]:
        """Have the mark stored. Marks are applied in the order of these calls."""

    def progress(self, claim: Claim, progress: dict[str, Any]) -> None: ...

    def log(self, claim: Claim, line: str) -> None: ...

    def obstacle_to_steps(self) -> str | None:
        """Why a mark could not be committed from where the handler is now."""


class Context:
    def __init__(self, claim: Claim, link: Link) -> None:
        self.job_id = claim.job_id
        self.attempt = claim.attempt
        self.max_attempts = claim.max_attempts
        self.queue_name = claim.queue
        self.key = claim.key
        # The rest is for the code that runs the handler.
        self.claim = claim
        self.link = link
        self.atomic = False
        self.abort_with: Outcome | None = None
        self.abort_seen = False
        self.abort_raised = False  # by force, wherever the handler was
        self.began: float | None = None  # when the handler was called, on the monotonic clock
        self.held_up = 0.0  # seconds for which other jobs have blocked its event loop
        self.background: Any = None  # what it has started outside its own thread or task
        self.lingered = False
        self.on_abort: Callable[[], object] | None = None
        self.step_names: set[str] = set()
        self.steps_under_way: set[str] = set()
        self.step_error: BaseException | None = None  # counts even if the handler catches it
        self.retried_by_steps: list[BaseException] = []  # errors that a step's own retry_on has matched
        self.unstorable: InvalidJob | None = None
        self.error_rules = _ANY_ERROR_RETRIES
        self.outcome_of: Callable[[Context, BaseException], Outcome] = _outside_a_job  # if it ends in that exception
        self.returned = _RETURNED  # a handler can return and still fail, as when it is too late
        self.logged = 0
        self._sleepers: list[threading.Event] = []

    @classmethod
    def detached(cls) -> Self:
        """For a call outside any job."""
        return cls(Claim(0, 0, "", "", "", "", f"call-{secrets.token_hex(8)}", None, 1, 0, None, 0), _NoStore())

    @functools.cached_property
    def meta(self) -> dict[str, Any]:
        """What ``using(meta=...)`` and the middleware gave the job. Changes to it are not stored."""
        return payloads.decode_meta(self.claim.meta)

    def state_after(self, error: BaseException | None) -> State:
        """Where the job goes if the attempt ends in ``error``. None: the handler has returned."""
        return self.decide(self.returned if error is None else self.outcome_of(self, error)).state

    def is_final_failure(self, error: BaseException | None) -> bool:
        """Whether ``error`` leaves the job dead or quarantined."""
        return self.state_after(error) in STOPPED

    @functools.cached_property
    def mask(self) -> Mask:
        """For whatever is stored of the text that the handler produces."""
        return mask_for(self.claim.task, self.claim.payload, self.claim.meta)

    @property
    def aborted(self) -> bool:
        """Whether the worker wants the handler to stop. One that has seen True is never recorded as completed."""
        if self.abort_with:
            self.abort_seen = True
        return self.abort_seen

    def check(self) -> None:
        """Raise ``Aborted`` if the worker wants the handler to stop."""
        if self.aborted and self.abort_with:
            raise Aborted(self.abort_with.note)

    def sleep(self, seconds: float | timedelta) -> None:
        """Like ``time.sleep``, but an abort ends it at once by raising ``Aborted``."""
        woken = threading.Event()
        self._sleepers.append(woken)
        try:
            self.check()
            woken.wait(options.duration("The time to sleep", seconds))
            self.check()
        finally:
            self._sleepers.remove(woken)

    def progress(self, done: float, total: float | None, note: str = "") -> None:
        """Show on the dashboard how far the job is. Cheap enough to call in a tight loop."""
        if not all(isinstance(n, int | float) and math.isfinite(n) for n in (done, total or 0)):
            raise ValueError(f"progress takes finite numbers, not {done!r} of {total!r}.")
        done, total = json.loads(json.dumps([done, total]))  # plain numbers, whatever subclass they were
        self.link.progress(self.claim, {"done": done, "total": total, "note": self.mask.cut(str(note), 200)})

    def once(self, name: str, fn: Callable[[], Any], retry_on: ExceptionTypes = ()) -> Any:
        """Call ``fn`` at most once for this job, and return its JSON result in this and every later attempt.

        If it raises or is cut off, the job is quarantined; an exception in ``retry_on`` means "it did not happen".
        """
        retry_on = self._before_step(name, fn, retry_on)
        with self._under_way(name):
            reply = self._entered(name, self._wait_for_mark(StepAction.START, name))
            if reply.permit is Permit.DONE_BEFORE:
                return json.loads(reply.result or "null")
            with self._inside_step(name, retry_on):
                value = fn()
            if inspect.iscoroutine(value):
                value.close()
                self._mark(StepAction.UNDO, name, "It returned a coroutine, which never ran.")
                raise StepError(f"Step {name!r} returned a coroutine; use `await context.aonce(...)`.")
            result = self._encode(name, value)
            return self._left(self._wait_for_mark(StepAction.FINISH, name, result), result)

    async def aonce(self, name: str, fn: Callable[[], Any], retry_on: ExceptionTypes = ()) -> Any:
        """``once`` for async handlers. What ``fn`` returns is awaited, if it can be."""
        retry_on = self._before_step(name, fn, retry_on)
        with self._under_way(name):
            try:
                reply = self._entered(name, await self._awaitable_mark(StepAction.START, name))
            except asyncio.CancelledError:
                self._mark(StepAction.UNDO, name, _STOPPED_BEFORE)
                raise
            if reply.permit is Permit.DONE_BEFORE:
                return json.loads(reply.result or "null")
            with self._inside_step(name, retry_on):
                value = fn()
                if inspect.isawaitable(value):
                    value = await value
            result = self._encode(name, value)
            return self._left(await self._awaitable_mark(StepAction.FINISH, name, result), result)

    def abort(self, outcome: Outcome) -> None:
        """Ask the handler to stop. The first reason stands."""
        if not self.abort_with:
            self.abort_with = outcome
            for woken in list(self._sleepers):
                woken.set()
            if self.on_abort:
                self.on_abort()

    def decide(self, outcome: Outcome) -> Decision:
        """What the worker will make of this outcome, unless it finds the job cancelled. It has no backoff."""
        claim = self.claim
        policy = options.Policy(claim.on_crash, 0, 0, claim.timeout, claim.on_timeout)
        facts = Facts(claim.attempt, claim.max_attempts, claim.crashes, policy, step_open=self.step_error is not None)
        return decide(outcome, facts)

    def time_used(self) -> float:
        """The seconds that count against the timeout."""
        return 0 if self.began is None else time.monotonic() - self.began - self.held_up

    def _mark(self, action: StepAction, name: str, text: str | None = None) -> Future[StepReply]:
        return self.link.mark(Mark(self.claim, action, str.__str__(name), text))

    def _wait_for_mark(self, action: StepAction, name: str, text: str | None = None) -> StepReply:
        """An abort ends a long wait, which would get the executor killed. The mark is stored all the same."""
        reply = self._mark(action, name, text)
        while True:
            with suppress(TimeoutError):
                return reply.result(_SLOW_MARK)
            if self.aborted:
                if action is StepAction.START:
                    self._mark(StepAction.UNDO, name, _STOPPED_BEFORE)
                self.check()

    def _awaitable_mark(self, action: StepAction, name: str, text: str | None = None) -> Awaitable[StepReply]:
        return asyncio.shield(asyncio.wrap_future(self._mark(action, name, text)))

    @contextmanager
    def _under_way(self, name: str) -> Iterator[None]:
        self.steps_under_way.add(name)
        try:
            yield
        finally:
            self.steps_under_way.discard(name)

    def _before_step(self, name: str, fn: object, retry_on: Any) -> ExceptionTypes:
        self.check()
        options.name("A step's name", name, 100)
        kinds = tuple(retry_on) if isinstance(retry_on, tuple | list | set) else (retry_on,)
        if not callable(fn):
            raise StepError(f"Step {name!r} needs a function, such as `lambda: charge(order)`, not its result.")
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
            raise StepError(f"retry_on takes exception types, not {retry_on!r}.")
        if name in self.step_names:
            raise StepError(f"The step name {name!r} is used twice in one attempt; give each step its own name.")
        if self.step_error is not None or self.unstorable:
            raise UncertainOutcome(f"Step {name!r} cannot start: an earlier step did not end cleanly.")
        if self.atomic:
            raise StepError(f"Step {name!r} cannot run in a task with atomic=True, whose transaction may roll back.")
        if obstacle := self.link.obstacle_to_steps():
            raise StepError(f"Step {name!r} cannot start: {obstacle}")
        self.step_names.add(name)
        return kinds

    def _entered(self, name: str, reply: StepReply) -> StepReply:
        if reply.permit in (Permit.LOST, Permit.CANCELLED):
            self.abort(LEASE_LOST if reply.permit is Permit.LOST else CANCELLED)
        if self.aborted and reply.permit is Permit.OK:
            self._mark(StepAction.UNDO, name, _STOPPED_BEFORE)
        if self.abort_seen:
            self.check()
        return reply

    @contextmanager
    def _inside_step(self, name: str, retry_on: ExceptionTypes) -> Iterator[None]:
        try:
            yield
            if self.abort_seen:  # it may have given up halfway, so its return proves nothing
                self.check()
        except BaseException as error:
            if isinstance(error, retry_on) and isinstance(error, Exception) and not self.abort_seen:
                self._mark(StepAction.UNDO, name, f"{type(error).__name__}: {self.mask.cut(message_of(error), 500)}")
                self.retried_by_steps.append(error)
            else:
                self.step_error = error
            raise

    def _encode(self, name: str, value: Any) -> str | None:
        try:
            return payloads.encode_result(value)
        except InvalidJob as error:
            self.unstorable = InvalidJob(f"Step {name!r} happened, but what it returned cannot be stored: {error}")
            return None

    def _left(self, reply: StepReply, result: str | None) -> Any:
        if reply.permit is Permit.LOST:
            self.abort(LEASE_LOST)
            self.check()
        if self.unstorable:
            raise self.unstorable
        return json.loads(result or "null")  # as a later attempt would get it


def _outside_a_job(context: Context, error: BaseException) -> Outcome:
    return Outcome(context.error_rules.ending(error))


class _NoStore:
    def mark(self, mark: Mark) -> Future[StepReply]:
        reply: Future[StepReply] = Future()
        reply.set_result(StepReply(Permit.OK))
        return reply

    def progress(self, claim: Claim, progress: dict[str, Any]) -> None:
        pass

    def log(self, claim: Claim, line: str) -> None:
        pass

    def obstacle_to_steps(self) -> None:
        pass
