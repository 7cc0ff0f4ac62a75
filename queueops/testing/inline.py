"""One attempt inside a test, made to behave as it would in an executor although it shares the test's transaction."""

import asyncio
import contextvars
import json
import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from asgiref.sync import async_to_sync
from django.conf import settings
from django.db import DatabaseError, connections

from queueops.context.base import current
from queueops.context.inner import InnerContext
from queueops.declare import Task
from queueops.exceptions import Aborted, Suspended
from queueops.executor import attempt, log_levels, logs
from queueops.rules.failures import errors
from queueops.rules.failures.endings import Ending, Outcome, timed_out
from queueops.rules.states import Reason
from queueops.signals import attempt_finished
from queueops.store import db
from queueops.store.attempts.claims import Claimant
from queueops.store.attempts.cycle import cycle
from queueops.store.records import Claim, Mark, Output, Permit, Report, StepAction, StepReply
from queueops.store.steps import step_marks, step_record

logger = logging.getLogger("queueops.testing")

# Ctrl-C and pytest.fail() are for the test.
_FROM_HANDLERS = (Exception, SystemExit, Aborted, Suspended, asyncio.CancelledError)


class InlineAttempt:
    """Also the attempt's ``Link``. Marks are written once the handler has ended, so its rollbacks cannot undo them."""

    def __init__(self, claim: Claim) -> None:
        self._claim = claim
        self._context = InnerContext(claim, self)
        self._context.keeps_tracebacks = True
        self._rehearsal = step_marks.rehearsal(claim.job_id)
        self._record = None if claim.first else step_record.read(db.vendor(), [claim.job_id])[claim.job_id]
        self.marks: list[Mark] = []
        self._lines: list[str] = []
        self._progress: dict[str, Any] | None = None
        self._error: BaseException | None = None
        self._on_commit: list[tuple[Callable[[], object], bool]] = []
        self._blocks_of_the_test = {each: len(each.atomic_blocks) for each in connections.all(initialized_only=True)}

    def run(self) -> Report:
        started = time.monotonic()
        task = attempt.resolve(self._claim)
        # No deploy is going to bring a task that the test lacks.
        outcome = task._replace(grace=0) if isinstance(task, Outcome) else self._call(task)
        return Report(self._claim, outcome, time.monotonic() - started, maybe_in_step=True)

    def output(self) -> Output:
        return Output(self._claim, "".join(self._lines), self._progress)

    def finish(self, outcome: Outcome, raise_errors: bool) -> None:
        """What may raise comes after the outcome is stored, so that no job is left running."""
        if self._error is not None and not errors.holds(self._error, _FROM_HANDLERS):
            raise self._error
        for callback, robust in self._on_commit:
            with suppress(Exception) if robust else ExitStack():
                callback()
        discarded = self._context.decide(outcome).reason is Reason.DISCARDED
        if outcome.ending not in (Ending.RETURNED, Ending.SNOOZED) and not discarded:
            said = f"Job {self._claim.job_id} {self._claim.task} failed on attempt {self._claim.attempt}."
            if raise_errors:
                raise self._error if isinstance(self._error, Exception) else AssertionError(f"{said} {outcome.note}")
            logger.warning("%s %s", said, outcome.error or outcome.note)
        self._context.close()
        del self._context  # It refers to this link in turn.

    def _call(self, task: Task[..., Any]) -> Outcome:
        with ExitStack() as stack:
            for connection in connections.all(initialized_only=True):
                if connection.in_atomic_block:
                    stack.enter_context(self._as_if_committing(connection))
            attempt_finished.connect(self._note_error, sender=task)
            stack.callback(attempt_finished.disconnect, self._note_error, sender=task)
            if self._claim.timeout:
                ended = threading.Event()
                timer = threading.Thread(target=_time_out, args=[self._context, self._claim.timeout, ended])
                timer.start()
                stack.callback(timer.join)  # Its thread holds the context.
                stack.callback(ended.set)
            return contextvars.Context().run(self._run, task)

    def _run(self, task: Task[..., Any]) -> Outcome:
        if attempt.starts_on_the_loop(task):
            return async_to_sync(self._await)(lambda: attempt.arun(task, self._context))
        outcome = attempt.run(task, self._context)
        return outcome if isinstance(outcome, Outcome) else async_to_sync(self._await)(outcome)

    async def _await(self, rest: attempt.Rest) -> Outcome:
        """The loop ends with this, and cancels what is left. A worker would let the steps under way finish."""
        outcome, context = await rest(), self._context
        while context.steps_under_way and outcome.ending is not Ending.RETURNED and not context.abort_with:
            await asyncio.sleep(0.005)
        return outcome

    def _note_error(self, error: BaseException | None, **_: Any) -> None:
        context = current.get()
        if context and context.link is self:
            self._error = error

    @contextmanager
    def _as_if_committing(self, connection: Any) -> Iterator[None]:
        """Keep the handler's writes even if it raises, unless a database error has broken the test's transaction."""
        savepoint, earlier = connection.savepoint(), len(connection.run_on_commit)
        yield
        if _is_broken(connection):
            connection.needs_rollback = False
            connection.savepoint_rollback(savepoint)
        else:
            self._on_commit += [(callback, robust) for _, callback, robust in connection.run_on_commit[earlier:]]
        del connection.run_on_commit[earlier:]
        connection.savepoint_commit(savepoint)

    # The Link

    def mark(self, mark: Mark) -> Future[StepReply]:
        reply: Future[StepReply] = Future()
        if mark.action is StepAction.RECALL:
            reply.set_result(StepReply(Permit.OK, record=self._record))
        elif mark.action is StepAction.RECALL_RESULTS:
            rows = [self._rehearsal.steps[self._claim.job_id, name] for name in json.loads(mark.text or "[]")]
            reply.set_result(step_record.results_of(rows))
        else:
            self.marks.append(mark)
            reply.set_result(self._rehearsal.reply_to(mark))
        return reply

    def store_marks(self) -> None:
        marks, self.marks = self.marks, []
        cycle(Claimant(self._claim.worker, 0), db.random_id(), 0, marks=marks)

    def progress(self, claim: Claim, progress: dict[str, Any]) -> None:
        self._progress = progress

    def log(self, claim: Claim, line: str) -> None:
        self._lines.append(line)

    def in_transaction(self) -> bool:
        open_here = connections.all(initialized_only=True)
        return any(len(each.atomic_blocks) > self._blocks_of_the_test.get(each, 0) for each in open_here)

    def obstacle_to_steps(self) -> None:
        pass


def _time_out(context: InnerContext, timeout: float, ended: threading.Event) -> None:
    """It waits by a clock that a test cannot freeze, and starts again whenever a chunk has renewed the timeout."""
    renewed_after = 0.0
    seconds = timeout
    while not ended.wait(seconds):
        if context.renewed_after == renewed_after:
            with suppress(RuntimeError):  # an async handler ended this very moment, and its loop with it
                context.abort(timed_out(timeout))
            return
        renewed_after = context.renewed_after
        seconds = max(timeout - context.time_used(), 0)


def _is_broken(connection: Any) -> bool:
    try:
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT 1{connection.features.bare_select_suffix}")
    except DatabaseError:
        return True
    return False


@contextmanager
def capturing_logs() -> Iterator[None]:
    """Keep logs with their jobs as an executor does, and put the test's logging back afterwards."""
    root, handler = logging.getLogger(), logs.CaptureHandler()
    with ExitStack() as stack:
        if "root" not in settings.LOGGING and "" not in settings.LOGGING.get("loggers", {}):
            stack.callback(log_levels.put_back, log_levels.let_info_through(root.level))
        stack.callback(logging.setLogRecordFactory, logging.getLogRecordFactory())
        logging.setLogRecordFactory(logs.masking_records(logging.getLogRecordFactory()))
        if not root.handlers and logging.lastResort:  # which Python stops using once there is any handler
            root.addHandler(logging.lastResort)
            stack.callback(root.removeHandler, logging.lastResort)
        for log in logs.where_records_end():
            log.addHandler(handler)
            stack.callback(log.removeHandler, handler)
        yield
