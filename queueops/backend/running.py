"""Run a ``django.tasks`` task as a handler, and send the framework's signals around each attempt."""

import inspect
import json
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from asgiref.sync import iscoroutinefunction, sync_to_async
from django.dispatch import Signal, receiver
from django.utils import timezone

from queueops import declare
from queueops.backend import results
from queueops.backend.framework import Task, TaskContext, TaskResult, framework_of, normalize_json
from queueops.context import Context
from queueops.context.inner import running
from queueops.rules.arguments import payloads
from queueops.rules.declarations import Options
from queueops.rules.failures.endings import Ending, Facts, Outcome, decide
from queueops.rules.states import Reason, State
from queueops.signals import attempt_finished, attempt_started
from queueops.store.records import Claim

if TYPE_CHECKING:
    from queueops.models import Job

_discarding = ContextVar("queueops_discarding", default=False)


class Adapted(declare.Task[..., Any]):
    """A task of the framework, as the executor runs it."""

    def __init__(self, task: "Task[..., Any]", given: Options, alias: str, sender: type) -> None:
        super().__init__(_handler(task), given, takes_context=True, backend=alias)
        self.task = task
        self.sender = sender
        self.signals = framework_of(task).signals


def as_json(value: Any) -> Any:
    """The framework's rule for arguments and results, which is looser than ours: they take a trip through JSON."""
    return json.loads(json.dumps(normalize_json(value)))


def _handler(task: "Task[..., Any]") -> Callable[..., Any]:
    def context_for() -> "TaskContext[..., Any]":
        context = running()
        with context.own_queries():
            return framework_of(task).context(task_result=_stored_result(task, context.claim))

    def handle(context: Context, /, *args: Any, **kwargs: Any) -> Any:
        first = [context_for()] if task.takes_context else []
        return _returned(task.func(*first, *args, **kwargs))

    async def ahandle(context: Context, /, *args: Any, **kwargs: Any) -> Any:
        first = [await sync_to_async(context_for)()] if task.takes_context else []
        return _returned(await task.func(*first, *args, **kwargs))

    return ahandle if iscoroutinefunction(task.func) else handle


def _returned(value: Any) -> Any:
    if inspect.isawaitable(value):  # as from an async def under a sync decorator; the executor awaits it
        return _awaited(value)
    # Raising here would repeat work that is done. What cannot be converted is passed on for the executor to refuse.
    with suppress(Exception):
        payloads.check_size("result", value)
        return as_json(value)
    return value


async def _awaited(value: Awaitable[Any]) -> Any:
    return _returned(await value)


@receiver(attempt_started)
def _send_started(sender: object, **_: Any) -> None:
    if isinstance(sender, Adapted):
        context = running()
        if _has_listeners(sender, sender.signals.task_started):
            result = _stored_result(sender.task, context.claim)
        else:
            result = _sketch(sender.task, context.claim, State.RUNNING)
        sender.signals.task_started.send_robust(sender.sender, task_result=result)


@receiver(attempt_finished)
def _send_finished(sender: object, outcome: Outcome, error: BaseException | None, **_: Any) -> None:
    if not isinstance(sender, Adapted):
        return
    context = running()
    if outcome.ending is Ending.RETURNED and not _has_listeners(sender, sender.signals.task_finished):
        result = _sketch(sender.task, context.claim, State.COMPLETED)
    else:
        result = _coming_result(sender.task, context.claim, outcome)
    discarding = _discarding.set(context.decide(outcome).reason is Reason.DISCARDED)
    try:
        if error is not None:
            raise error
    except BaseException:  # receivers, Django's own among them, look for it in sys.exc_info()
        sender.signals.task_finished.send_robust(sender.sender, task_result=result)
    else:
        sender.signals.task_finished.send_robust(sender.sender, task_result=result)
    finally:
        _discarding.reset(discarding)


def _a_discard_is_no_error(record: logging.LogRecord) -> bool:
    """The framework logs every FAILED result as an error, which Django mails to the admins."""
    if _discarding.get() and record.funcName == "log_task_finished":
        record.levelno, record.levelname, record.exc_info = logging.INFO, "INFO", None
    return True


for _name in ("django.tasks", "django_tasks"):
    logging.getLogger(_name).addFilter(_a_discard_is_no_error)


def _has_listeners(task: Adapted, signal: Signal) -> bool:
    """Whether anyone but the framework's own logger will look. Reading a result costs more than most jobs do."""
    loggers = id(task.signals.log_task_started), id(task.signals.log_task_finished)
    return any(receiver_id not in loggers for (receiver_id, _), *_ in signal.receivers)


def _sketch(task: "Task[..., Any]", claim: Claim, state: State) -> "TaskResult[..., Any]":
    """Enough for a log line, without a query."""
    from queueops.models import Job

    return results.result_of(task, Job(id=claim.job_id, state=state, payload="[[],{}]", backend=claim.backend), [])


def _stored_result(task: "Task[..., Any]", claim: Claim) -> "TaskResult[..., Any]":
    job = _job(claim)
    return results.result_of(results.as_enqueued(task, job), job, results.history(job))


def _coming_result(task: "Task[..., Any]", claim: Claim, outcome: Outcome) -> "TaskResult[..., Any]":
    """The result as it will be once the worker has stored this outcome."""
    from queueops.models import Event

    job = _job(claim)
    decision = decide(outcome, Facts(claim.attempt, job.max_attempts, claim.crashes, job.policy, job.cancel_requested))
    job.state, job.result_json, job.changed_at = decision.state, outcome.result, timezone.now()
    ended = Event(
        state=decision.state,
        reason=decision.reason or "",
        actor="",
        note=outcome.note,
        detail=outcome.error,
        exception=outcome.raised,
    )
    return results.result_of(results.as_enqueued(task, job), job, [*results.history(job), ended])


def _job(claim: Claim) -> "Job":
    from queueops.models import Job
    from queueops.store import db

    return db.rows(Job).get(id=claim.job_id)
