"""What a context knows of its attempt, and how the attempt is stopped."""

import asyncio
import functools
import inspect
import json
import secrets
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Protocol, Self

from django.utils import timezone

from queueops.exceptions import Aborted, InvalidJob, StepError
from queueops.fields import from_micros
from queueops.masking import mask_for
from queueops.rules import options, progress
from queueops.rules.arguments import payloads
from queueops.rules.failures.endings import LEASE_LOST, Decision, Ending, Facts, Outcome, decide
from queueops.rules.failures.errors import ErrorRules
from queueops.rules.failures.tracebacks import headline_of
from queueops.rules.foreign import Sequel
from queueops.rules.secrets.masks import Mask
from queueops.rules.states import STOPPED, State
from queueops.store.records import Claim, Mark, Permit, StepAction, StepReply

if TYPE_CHECKING:
    from queueops.context.inner import InnerContext

_SLOW_MARK = 0.25  # seconds
_learning = threading.Lock()  # Steps may end side by side, in threads.

current: "ContextVar[InnerContext | None]" = ContextVar("queueops_context", default=None)  # of the running job
inside_step: ContextVar[str | None] = ContextVar("queueops_step", default=None)  # of `once`


class Link(Protocol):
    """How an attempt reaches the store: through the worker, or directly in a test."""

    def mark(self, mark: Mark) -> Future[StepReply]:
        """Have the mark stored. Marks are applied in the order of these calls."""

    def store_marks(self) -> None:
        """Have the marks so far stored now, ahead of something that the handler writes itself."""

    def progress(self, claim: Claim, progress: dict[str, Any]) -> None: ...

    def log(self, claim: Claim, line: str) -> None: ...

    def obstacle_to_steps(self) -> str | None:
        """Why a mark could not be committed from where the handler is now."""

    def in_transaction(self) -> bool:
        """Whether the handler has one open here, on any database."""


class Suspension(NamedTuple):
    step: str
    raised_in: tuple[int, object]
    yields_because: str = ""  # If so, the job only gives up its slot, and waits for nothing.

    @property
    def caught(self) -> str:
        return (
            f"The handler went on after step {self.step!r} had suspended the job. That leaves the handler with an "
            "exception, which a bare `except`, `except BaseException` or `finally` must let through, starting no step."
        )


class BaseContext:
    # Most attempts never change these.
    atomic = False
    is_foreign = False  # Its handler is another library's, and never asks whether it has been aborted.
    abort_with: Outcome | None = None
    abort_seen = False
    abort_raised = False  # by force, wherever the handler was
    began: float | None = None  # when the handler was called, on the monotonic clock
    held_up = 0.0  # seconds for which other jobs have blocked its event loop
    renewed_after = 0.0  # seconds into its run, from which its timeout counts
    background: Any = None  # what it has started outside its own thread or task
    gave_up_waiting = False  # The handler has raised a timeout, so what it was waiting for may go on.
    lingered_for = ""  # what of that it has had to wait for
    on_abort: Callable[[], object] | None = None
    step_error: BaseException | None = None  # counts even if the handler catches it
    suspension: Suspension | None = None  # likewise
    misuse: StepError | None = None  # likewise
    unstorable: InvalidJob | None = None  # likewise
    can_check = False  # every step that an error has left open has a check
    error_rules = ErrorRules()
    returned = Outcome(Ending.RETURNED)  # a handler can return and still fail, as when it has seen its abort
    sequel: Sequel | None = None
    logged = 0
    last_progress: dict[str, Any] | None = None
    _listed_secrets: frozenset[str] = frozenset()

    def __init__(self, claim: Claim, link: Link) -> None:
        self.job_id = claim.job_id
        self.attempt = claim.attempt
        self.max_attempts = claim.max_attempts
        self.queue_name = claim.queue
        self.claim = claim
        self.link = link
        self.outcome_of: Callable[[Any, BaseException], Outcome] = _outside_a_job  # if it ends in that exception
        self.step_names: set[str] = set()
        self.steps_under_way: set[str] = set()
        # By step, with how many steps had been reached then. Every later attempt would get the same exception.
        self.raised_by_waits: dict[str, tuple[Exception, int]] = {}
        self.retried_by_steps: list[BaseException] = []  # errors that a step's own retry_on has matched
        self.discarded_by_steps: list[BaseException] = []  # likewise, its discard_on
        self.left_the_handler: list[BaseException] = []  # its error, and any that a middleware raised instead
        self._sleepers: list[threading.Event] = []
        self._to_be_checked: list[Mark] = []
        self._awaited: dict[str, str | None] = {}  # the kinds of the waits that async code is in just now

    @classmethod
    def detached(cls) -> Self:
        """For a call outside any job."""
        return cls(Claim(0, 0, "", "", "", "", f"call-{secrets.token_hex(8)}", None, 1, 0, None, 0), _NoStore())

    @functools.cached_property
    def meta(self) -> dict[str, Any]:
        return payloads.decode_meta(self.claim.meta)

    @functools.cached_property
    def due_at(self) -> datetime:
        due_at = self.claim.due_at
        return timezone.now() if due_at is None else from_micros(due_at)

    def state_after(self, error: BaseException | None) -> State:
        return self.decide(self.returned if error is None else self.outcome_of(self, error)).state

    def is_final_failure(self, error: BaseException | None) -> bool:
        return self.state_after(error) in STOPPED

    @functools.cached_property
    def mask(self) -> Mask:
        """For whatever is stored of the text that the handler produces."""
        return mask_for(self.claim.task, self.claim.payload, self.claim.meta)

    def given(self, value: Any, step: str = "") -> Any:
        """Pass a JSON value on to the handler, such as a step's result. Its secrets are the job's from now on."""
        if value is not None and self.job_id:  # Outside a job nothing is stored, and Django may not be set up.
            with _learning:
                self.mask = self.mask.knowing(value, step)
        return value

    def has_read(self, other_job: Mask) -> None:
        with _learning:
            self.mask = self.mask.knowing_secrets(other_job.secrets)

    def list_secrets_in(self, text: str | None) -> None:
        """Call this before a name or a result is stored as it is. Pages cannot know what the handler was given."""
        mask = vars(self).get("mask")  # Most attempts never need one, and such an attempt has learned nothing.
        if not (text and mask and mask.learned):
            return
        if found := (mask.secrets_in(text) & mask.learned) - self._listed_secrets:
            self._listed_secrets |= found
            self.link.mark(Mark(self.claim, StepAction.LIST_SECRETS, "", json.dumps(sorted(found))))

    @property
    def aborted(self) -> bool:
        if self.abort_with:
            self.abort_seen = True
        return self.abort_seen

    def check(self) -> None:
        if self.aborted and self.abort_with:
            raise Aborted(self.abort_with.note)

    def sleep(self, seconds: float | timedelta) -> None:
        woken = threading.Event()
        self._sleepers.append(woken)
        try:
            self.check()
            woken.wait(options.duration("The time to sleep", seconds))
            self.check()
        finally:
            self._sleepers.remove(woken)

    def progress(self, done: float, total: float | None, note: str = "", data: Any = None) -> None:
        self.last_progress = progress.checked(done, total, note, data, self.mask)
        self._send_progress()

    def _send_progress(self) -> None:
        if self.last_progress:
            self.link.progress(self.claim, self.last_progress)

    def abort(self, outcome: Outcome) -> None:
        """Ask the handler to stop. The first reason stands."""
        if not self.abort_with:
            self.abort_with = outcome
            for woken in list(self._sleepers):
                woken.set()
            if on_abort := self.on_abort:
                on_abort()

    def stop(self, outcome: Outcome) -> NoReturn:
        """Abort, and leave the handler at once."""
        self.abort(outcome)
        self.abort_seen = True
        raise Aborted((self.abort_with or outcome).note)

    @contextmanager
    def own_queries(self, *, may_be_large: bool = False) -> Iterator[None]:
        """Around what queueops asks of the database for a handler, at a point from which the job can start again.

        If the database is unavailable, the attempt is aborted and given back. The handler must not take that for an
        error of its own, and make amends for it.
        """
        from queueops.store import db

        try:
            with db.available(may_be_large=may_be_large):
                yield
        except db.Unavailable as trouble:
            said = headline_of(trouble.__cause__ or trouble, self.mask)
            note = f"queueops could not use the database, so its worker claims fewer jobs for now. {said}"
            # Not abort(), which would cancel an async handler's other steps halfway.
            self.abort_with = self.abort_with or Outcome(Ending.NO_CONNECTION, note=note)
            self.abort_seen = True
            raise Aborted(note) from trouble.__cause__

    def decide(self, outcome: Outcome) -> Decision:
        """What the worker will make of this outcome, unless it finds the job cancelled. It has no backoff."""
        claim = self.claim
        policy = options.Policy(claim.on_crash, 0, 0, claim.timeout, claim.on_timeout)
        facts = Facts(claim.attempt, claim.max_attempts, claim.crashes, policy, step_open=self.step_error is not None)
        return decide(outcome, facts._replace(can_check=self.can_check))

    def time_used(self) -> float:
        """The seconds that count against the timeout."""
        return 0 if self.began is None else self.run_time() - self.held_up - self.renewed_after

    def run_time(self) -> float:
        return 0 if self.began is None else time.monotonic() - self.began

    def renew(self) -> None:
        """The job has got somewhere, so its timeout and its attempts count afresh."""
        self.renewed_after += self.time_used()
        if self.attempt > 1:
            self.attempt = 1
            self.claim = self.claim._replace(attempt=1)

    # Talking to the store

    def _reply_to(self, mark: Mark) -> StepReply:
        return self._reply(self.link.mark(mark))

    def _areply_to(self, mark: Mark) -> Awaitable[StepReply]:
        return self._areply(self.link.mark(mark))

    def _reply(self, reply: Future[StepReply]) -> StepReply:
        """An abort ends a long wait, which would get the executor killed. The mark is stored all the same."""
        while True:
            with suppress(TimeoutError):
                return reply.result(_SLOW_MARK)
            self.check()

    @staticmethod
    def _areply(reply: Future[StepReply]) -> Awaitable[StepReply]:
        return asyncio.shield(asyncio.wrap_future(reply))

    def _stop_if_lost(self, reply: StepReply) -> None:
        if reply.permit is Permit.LOST:
            self.stop(LEASE_LOST)

    @staticmethod
    async def _acall(fn: Callable[[], Any]) -> Any:
        return await value if inspect.isawaitable(value := fn()) else value


def this_thread_and_task() -> tuple[int, object]:
    """Only to be compared. The task is held weakly, because it holds the context that keeps this."""
    try:
        task = asyncio.current_task()
    except RuntimeError:  # no event loop runs here
        task = None
    return threading.get_ident(), None if task is None else weakref.ref(task)


def _outside_a_job(context: BaseContext, error: BaseException) -> Outcome:
    return Outcome(context.error_rules.ending(error))


class _NoStore:
    def mark(self, mark: Mark) -> Future[StepReply]:
        reply: Future[StepReply] = Future()
        reply.set_result(StepReply(Permit.OK))
        return reply

    def store_marks(self) -> None:
        pass

    def progress(self, claim: Claim, progress: dict[str, Any]) -> None:
        pass

    def log(self, claim: Claim, line: str) -> None:
        pass

    def obstacle_to_steps(self) -> None:
        pass

    def in_transaction(self) -> bool:
        return False
