"""Run one handler and say how it ended. Executors and ``queueops.testing`` both come through here."""

import asyncio
import contextvars
import functools
import inspect
import logging
import multiprocessing
import os
import subprocess
import sys
import time
import traceback
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    nullcontext,
    suppress,
)
from typing import Any, NamedTuple, NoReturn

from asgiref.sync import iscoroutinefunction, sync_to_async
from django.conf import settings
from django.db import Error, ProgrammingError, transaction

from queueops import registry, signals
from queueops.conf import config
from queueops.context.base import Suspension, current
from queueops.context.inner import InnerContext
from queueops.declare import Task
from queueops.exceptions import InvalidJob, Snooze, StepError, Suspended, UncertainOutcome
from queueops.executor import around
from queueops.registry import extensions, middleware
from queueops.rules.arguments import payloads
from queueops.rules.failures import errors
from queueops.rules.failures.causes import signature_of
from queueops.rules.failures.endings import LEASE_LOST, Ending, Outcome
from queueops.rules.failures.raised import Raised
from queueops.rules.failures.tracebacks import headline_of, traceback_of
from queueops.rules.secrets.masks import Mask
from queueops.rules.text import NOTE_LIMIT, message_of, storable
from queueops.store import db
from queueops.store.attempts import settle
from queueops.store.records import Claim
from queueops.store.vendors.base import Vendor

logger = logging.getLogger("queueops.executor")

Rest = Callable[[], Coroutine[Any, Any, Outcome]]

_TIMEOUTS = (TimeoutError, subprocess.TimeoutExpired, multiprocessing.TimeoutError)
_NOT_PLAIN = (
    "Another library has sent this job with arguments that are not plain JSON, so only a task of that library can "
    "read them."
)


class _DidNoWork(TypeError):
    """The handler only returned something that would do its work, and nothing here can run that."""


class _Unfinished(NamedTuple):
    """What a sync handler has left to be awaited, and the middleware that it is still inside."""

    awaitable: Awaitable[Any]
    middleware: AbstractAsyncContextManager[object]


def resolve(claim: Claim) -> Task[..., Any] | Outcome:
    """The claim's task, or the outcome of not having one."""
    try:
        task = None if claim.backend else registry.find(claim.task)
        if claim.backend or (task and task.backend):
            from queueops import backend  # needs django.tasks, which Django 5.2 has only with the backport

            task = backend.resolve(claim)
    except BaseException as error:
        return _failure(Ending.UNKNOWN_TASK, error, Mask())._replace(grace=config().unknown_task_grace)
    if task and claim.envelope and not (task.is_foreign or _has_plain_arguments(claim.payload, claim.envelope)):
        return _failure(Ending.HOPELESS, TypeError(_NOT_PLAIN), Mask())
    if task:
        return task
    note = f"No task named {claim.task!r} is registered on worker {claim.worker}."
    if settings.DEBUG:
        note += " If the task is new, restart the worker, or run it with --reload."
    return Outcome(Ending.UNKNOWN_TASK, note=note, grace=config().unknown_task_grace)


def _has_plain_arguments(payload: str, envelope: str) -> bool:
    answers = [extension.has_plain_arguments(payload, envelope) for extension in extensions.installed]
    return bool(answers) and all(answers)


def starts_on_the_loop(task: Task[..., Any]) -> bool:
    """Whether an attempt begins with ``arun``, and not with ``run``."""
    if task.is_async:
        return True
    # Behind a plain decorator, an `async def` would be inside its middleware in one thread and query in another.
    func: Any = task.func
    is_decorated = hasattr(func, "__wrapped__") and not task.atomic
    return is_decorated and around.needs_the_orm_thread() and iscoroutinefunction(inspect.unwrap(func))


def run(task: Task[..., Any], context: InnerContext) -> Outcome | Rest:
    """Call a sync handler, in a ``contextvars.Context`` of its own.

    One that returns an awaitable, as an ``async def`` does under a plain decorator, has not ended. Await the ``Rest``.
    """
    _begin(task, context)
    error = None
    if signals.attempt_started.receivers:
        signals.attempt_started.send_robust(task, context=context.public)
    try:
        outcome = _run_in_middleware(task, context) if middleware.installed().around else _run(task, context)
        if not isinstance(outcome, Outcome):
            return functools.partial(_await, task, context, outcome)
    except BaseException as raised:
        context.left_the_handler.append(raised)
        outcome, error = _raised(context, raised), raised
    if signals.attempt_finished.receivers:
        signals.attempt_finished.send_robust(task, context=context.public, outcome=outcome, error=error)
    context.release()
    return outcome


def _run(task: Task[..., Any], context: InnerContext) -> Outcome | _Unfinished:
    if task.atomic:
        return _run_atomically(task, context)
    if context.claim.has_waited and not context.claim.repeatable:
        _ = context.batch  # Read it now: for want of a connection later, the handler could not simply start again.
    if context.resumes:
        context.recall()
    with _running_handler(task, context):
        value = _call(task, context)
    if value is not None and inspect.isawaitable(value):
        return _Unfinished(value, nullcontext())
    return _returned(task, context, value)


def _run_in_middleware(task: Task[..., Any], context: InnerContext) -> Outcome | _Unfinished:
    def inside() -> Outcome | _Unfinished:
        ended: Outcome | _Unfinished | None = None
        try:
            with around.enter(task, context) as entered:
                ended = _run(task, context)
                if isinstance(ended, _Unfinished):
                    return ended._replace(middleware=around.LeftElsewhere(entered.pop_all(), scope))
                context.returned = ended
        except Exception:
            if not (task.atomic and isinstance(ended, Outcome) and ended.ending is Ending.RETURNED):
                raise
            logger.exception("Job %s has completed, but a middleware then failed.", context.job_id)
        assert ended
        return ended

    scope = contextvars.copy_context()
    ended = scope.run(inside)
    if isinstance(ended, _Unfinished):
        for variable, value in scope.items():  # The rest runs in a copy of this thread's context.
            variable.set(value)
    return ended


def _begin(task: Task[..., Any], context: InnerContext) -> None:
    current.set(context)
    context.error_rules = task.error_rules
    context.is_foreign = task.is_foreign
    context.outcome_of = _raised
    context.began = time.monotonic()


async def arun(task: Task[..., Any], context: InnerContext) -> Outcome:
    """Await an async handler. An abort cancels it."""
    _begin(task, context)
    if signals.attempt_started.receivers:
        await signals.attempt_started.asend_robust(task, context=context.public)
    return await _await(task, context, None)


async def _await(task: Task[..., Any], context: InnerContext, begun: _Unfinished | None) -> Outcome:
    ended: list[tuple[Outcome, BaseException | None]] = []

    async def handle() -> None:
        try:
            context.on_abort = lambda: handler.get_loop().call_soon_threadsafe(cancel)
            async with _middleware(task, context, begun):
                value = await _acall(task, context, begun)
                outcome = context.returned = _returned(task, context, value)
            ended.append((outcome, None))
        except BaseException as raised:
            context.left_the_handler.append(raised)
            ended.append((_raised(context, raised), raised))

    def cancel() -> None:
        context.abort_seen = True
        handler.cancel()

    handler = asyncio.create_task(handle())  # apart, so that a late cancel cannot hit the lines below
    context.handler_task = handler
    with suppress(asyncio.CancelledError):  # It has cancelled itself as it returned.
        await handler
    # Through these the context refers to itself, which only the garbage collector could undo.
    context.on_abort = context.handler_task = None
    outcome, error = ended[0]
    if signals.attempt_finished.receivers:
        await signals.attempt_finished.asend_robust(task, context=context.public, outcome=outcome, error=error)
    context.release()
    return outcome


def _middleware(
    task: Task[..., Any], context: InnerContext, begun: _Unfinished | None
) -> AbstractAsyncContextManager[object]:
    if begun:
        return begun.middleware
    return around.aenter(task, context) if middleware.installed().around else nullcontext()


async def _acall(task: Task[..., Any], context: InnerContext, begun: _Unfinished | None) -> Any:
    context.check()
    if context.claim.has_waited:  # The handler could not run that query on the event loop.
        await sync_to_async(getattr)(context, "batch")
    if context.resumes:
        await context.arecall()
    with _running_handler(task, context):
        if begun:
            value = begun.awaitable
        elif task.is_async:
            value = _call(task, context)
        else:  # Its decorator may block.
            value = await sync_to_async(_call)(task, context)
        while inspect.isawaitable(value):
            value = await value
    return value


def _running_handler(task: Task[..., Any], context: InnerContext) -> AbstractContextManager[None]:
    return context.running_handler() if task.takes_context else nullcontext()


def _call(task: Task[..., Any], context: InnerContext) -> Any:
    args, kwargs = task.arguments(context.claim.payload)
    func: Any = task.func
    pid = os.getpid()
    try:
        return func(context.public, *args, **kwargs) if task.takes_context else func(*args, **kwargs)
    finally:
        if os.getpid() != pid:
            _end_forked_child(sys.exception())


def _end_forked_child(error: BaseException | None) -> NoReturn:
    """A child of ``os.fork`` has left the handler. It is not the executor, and has no outcome to report."""
    code = error.code if isinstance(error, SystemExit) else error
    if error and not isinstance(error, SystemExit):
        traceback.print_exception(error)
    os._exit(code if isinstance(code, int) else int(code is not None))


def _run_atomically(task: Task[..., Any], context: InnerContext) -> Outcome:
    """Commit the handler's writes with the job's completion. The worker then finds the job settled."""
    context.atomic = True
    tx = db.vendor()
    own = committed = False

    def after_commit() -> None:
        nonlocal committed
        committed = True
        tx.unlimit_idle_time()

    try:
        context.began = None  # On SQLite it now waits for other writers, which is not its own time.
        with ExitStack() as in_transaction:
            with context.own_queries():
                own = tx.connection.get_autocommit()
                in_transaction.enter_context(transaction.atomic(tx.connection.alias))
                tx.begin(own=False)
            context.began = began = time.monotonic()
            transaction.on_commit(after_commit, tx.connection.alias)  # before the handler's own callbacks
            with db.no_block_left_open(tx.connection):
                value = _call(task, context)
            outcome = _returned(task, context, value)
            if outcome.ending is Ending.RETURNED:
                if own:
                    tx.limit_idle_time()
                if _complete(tx, context, outcome, time.monotonic() - began):
                    return outcome
                outcome = LEASE_LOST
            transaction.set_rollback(True, tx.connection.alias)
    except Exception:
        if not committed:
            raise
        logger.exception("Job %s has completed, but one of its on_commit callbacks failed.", context.job_id)
        return outcome
    finally:
        with suppress(Error):
            tx.unlimit_idle_time()
        if own and tx.ONE_WRITER:  # leave a gap in which every waiting writer gets its turn
            time.sleep(min(context.time_used() / 5, 0.15))
    return outcome.noting("Its database writes were rolled back.")


def _complete(tx: Vendor, context: InnerContext, outcome: Outcome, ran: float) -> bool:
    try:
        return settle.complete_with_handler(tx, context.claim, outcome, ran, context.last_progress)
    except ProgrammingError as error:
        error.add_note(
            "The handler returned, but its transaction could not complete the job. "
            "An atomic=True handler that changes the role or the search path must set it back before it returns."
        )
        raise


def _returned(task: Task[..., Any], context: InnerContext, value: Any) -> Outcome:
    if context.step_error is not None or context.unstorable or context.suspension or context.misuse:
        context.ask_no_check("Its check is not asked, because the handler caught the step's error and went on.")
        return _raised(context, context.step_error)
    if context.abort_seen and context.abort_with:
        return context.abort_with
    try:
        result = payloads.encode_result(task.converter.dump_result(value) if task.converter else value)
    except InvalidJob as error:
        if isinstance(value, Generator | AsyncGenerator):
            raise _DidNoWork("The handler returned a generator, whose code never ran; use no `yield`.") from None
        if inspect.iscoroutine(value):
            value.close()
            raise _DidNoWork("atomic=True needs a plain def, but the handler returned a coroutine.") from None
        return _unstorable(context, f"The handler returned, but its result cannot be stored: {error}")
    context.list_secrets_in(result)
    outcome = Outcome(Ending.RETURNED, result, sequel=context.sequel)
    timeout = context.claim.timeout
    if timeout and context.time_used() > timeout:
        # The handler never saw an abort, so its work is whole, and another attempt would repeat it.
        late = context.time_used() - timeout
        return outcome.noting(f"The handler returned late, {late:.2f} s after its timeout of {timeout:g} s.")
    return outcome


def _raised(context: InnerContext, error: Any) -> Outcome:
    context.gave_up_waiting = error is not None and errors.holds(error, _TIMEOUTS)
    if context.unstorable:
        return _unstorable(context, str(context.unstorable))
    if context.step_error is not None and not context.abort_with:
        return _failure(Ending.UNCERTAIN, context.step_error, context.mask)
    if errors.holds(error, UncertainOutcome):
        return _failure(Ending.UNCERTAIN, error, context.mask)
    if context.abort_with:
        # The traceback shows where the handler was when it was stopped.
        return context.abort_with._replace(error=traceback_of(error, context.mask))
    if context.misuse:
        in_full = " ".join(context.mask.cut(f"StepError: {context.misuse}", 1500).split())
        return _failure(Ending.HOPELESS, context.misuse, context.mask)._replace(note=in_full)
    if context.suspension and (context.suspension_raised or error is None):
        return _suspended(context, context.suspension, error)
    if isinstance(error, _DidNoWork):
        return _failure(Ending.HOPELESS, TypeError(error), context.mask)
    if isinstance(error, Snooze):
        return Outcome(Ending.SNOOZED, note=f"Snoozed for {error.seconds:g} s.", snooze=error.seconds)
    ending = context.error_rules.ending(error, context.retried_by_steps, context.discarded_by_steps)
    failure = _failure(ending, error, context.mask)
    failure = failure._replace(
        retry_after=errors.retry_delay(error), renews_attempts=context.passed_a_wait, sequel=context.sequel
    )
    for step, (raised, steps_then) in context.raised_by_waits.items():
        if ending in (Ending.ERROR, Ending.HOPELESS) and errors.holds_this(error, raised):  # A retry would be told so.
            # After a step that made amends for it, the failure must stand: a requeue may not wait again.
            acted_on = len(context.step_names) > steps_then
            return failure._replace(ending=Ending.HOPELESS, step=None if acted_on else step)
    return failure


def _suspended(context: InnerContext, suspension: Suspension, error: BaseException | None) -> Outcome:
    leaving = (Suspended, asyncio.CancelledError) if context.cancelled_to_suspend else (Suspended,)
    if not context.suspension_raised or (error is not None and errors.holds(error, leaving)):
        if suspension.yields_because:
            return Outcome(Ending.SNOOZED, note=suspension.yields_because, yielded_in=suspension.step)
        return Outcome(
            Ending.SNOOZED, note=context.mask.text(f"It waits in step {suspension.step!r}."), step=suspension.step
        )
    caught = StepError(suspension.caught)
    caught.__context__ = error
    return _failure(Ending.HOPELESS, caught, context.mask)


def _failure(ending: Ending, error: BaseException, mask: Mask) -> Outcome:
    real = errors.behind(error)
    text, signature = traceback_of(error, mask), signature_of(real, mask)
    failure = Raised(_class_path(real), mask.cut(message_of(real), NOTE_LIMIT))
    note = headline_of(real, mask)
    return Outcome(ending, note=note, error=text, signature=signature, raised=_class_path(error), failure=failure)


def _class_path(error: BaseException) -> str:
    return storable(f"{type(error).__module__}.{type(error).__qualname__}", 255)


def _unstorable(context: InnerContext, note: str) -> Outcome:
    return Outcome(Ending.BAD_RESULT, note=context.mask.cut(note, 1000))
