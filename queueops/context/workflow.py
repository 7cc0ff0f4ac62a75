"""The calls of a workflow. A job that has to wait leaves its handler, and runs it again from the top to go on.

Each call then returns or raises what it did before. The store is imported where it is used, as in ``declare``.
"""

import functools
import inspect
import json
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any, NoReturn

from asgiref.sync import sync_to_async

from queueops.context.base import BaseContext, Suspension, inside_step, this_thread_and_task
from queueops.exceptions import InvalidJob, LimitReached, StepError, Suspended
from queueops.fields import SECOND, to_micros
from queueops.rules import options, payloads, workflows
from queueops.rules.declarations import Duration
from queueops.rules.endings import CANCELLED
from queueops.rules.requests import Request
from queueops.rules.workflows import THEN, StepKind
from queueops.store.records import Mark, Permit, StepAction, StepReply

if TYPE_CHECKING:
    from queueops.models import Batch


class Workflow(BaseContext):
    @functools.cached_property
    def batch(self) -> "Batch | None":
        """For a ``then`` job, the batch that it has waited for."""
        if not self.claim.has_waited:
            return None
        from queueops.models import Batch

        with self.own_queries():
            batch = Batch.objects.filter(waiter_id=self.job_id, step=THEN).first()
        return batch and batch.as_let_go()

    def checkpoint(self, name: str, fn: Callable[[], Any]) -> Any:
        """Call ``fn``, which must be safe to repeat, and return its JSON result in this and every later attempt."""
        mark = self._before_checkpoint(name, fn)
        if (reply := self._reach(mark)).permit is Permit.DONE_BEFORE:
            return json.loads(reply.result or "null")
        save = self._saving(mark, fn())
        self._stop_if_lost(self._reply_to(save))
        return json.loads(save.text or "null")

    async def acheckpoint(self, name: str, fn: Callable[[], Any]) -> Any:
        async with self._sparing_side_effects():
            mark = self._before_checkpoint(name, fn)
            if (reply := await self._areach(mark)).permit is Permit.DONE_BEFORE:
                return json.loads(reply.result or "null")
            save = self._saving(mark, await self._acall(fn))
            self._stop_if_lost(await self._areply_to(save))
            return json.loads(save.text or "null")

    def gather(self, name: str, requests: Iterable[Request], allow_failures: bool = False) -> "Batch":
        """Store what ``task.prepare()`` made as a batch, and wait for it to end. ``requests`` is read only once."""
        mark = self._before_wait(name, StepKind.GATHER)
        return self._ended(mark, self._batch_of(mark, self._reach(mark), requests, allow_failures))

    async def agather(
        self, name: str, requests: Iterable[Request] | AsyncIterable[Request], allow_failures: bool = False
    ) -> "Batch":
        async with self._awaiting(name, StepKind.GATHER) as (mark, reply):
            if isinstance(requests, AsyncIterable):
                requests = [request async for request in requests] if reply.permit is Permit.OK else []
            return self._ended(mark, await sync_to_async(self._batch_of)(mark, reply, requests, allow_failures))

    def run(self, name: str, request: Request) -> Any:
        """Enqueue one job and wait for it. Returns its result, or raises ``JobFailed``."""
        requests, mark = [workflows.check_own_job("The request", request)], self._before_wait(name, StepKind.RUN)
        return self._result_of(mark, self._ended(mark, self._batch_of(mark, self._reach(mark), requests, True)))

    async def arun(self, name: str, request: Request) -> Any:
        requests = [workflows.check_own_job("The request", request)]
        async with self._awaiting(name, StepKind.RUN) as (mark, reply):
            batch = await sync_to_async(self._batch_of)(mark, reply, requests, True)
            return await sync_to_async(self._result_of)(mark, self._ended(mark, batch))

    def receive(self, name: str, timeout: datetime | Duration | None = None) -> Any:
        """Wait for the value that ``queueops.send`` gives this job under that name, or raise ``TimeoutError``."""
        mark = self._before_wait(name, StepKind.RECEIVE, None if timeout is None else _timing("timeout", timeout))
        return self._value_of(mark, self._reach(mark))

    async def areceive(self, name: str, timeout: datetime | Duration | None = None) -> Any:
        timing = None if timeout is None else _timing("timeout", timeout)
        async with self._awaiting(name, StepKind.RECEIVE, timing) as (mark, reply):
            return self._value_of(mark, reply)

    def suspend(self, name: str, until: datetime | Duration) -> None:
        """Sleep for a delay, or until a time, without holding a slot."""
        self._reach(self._before_wait(name, StepKind.SUSPEND, _timing("until", until)))

    async def asuspend(self, name: str, until: datetime | Duration) -> None:
        async with self._awaiting(name, StepKind.SUSPEND, _timing("until", until)):
            pass

    def _before_checkpoint(self, name: str, fn: object) -> Mark:
        if not callable(fn):
            raise StepError(f"Step {name!r} needs a function, such as `lambda: item_ids(order)`, not its result.")
        name = self._new_step(name)
        if self.link.in_transaction():
            raise StepError(f"Checkpoint {name!r} would outlast a rollback of the transaction around it. Move it out.")
        return Mark(self.claim, StepAction.REACH, name, kind=StepKind.CHECKPOINT.value)

    def _before_wait(self, name: str, kind: StepKind, timing: str | None = None, *, on_loop: bool = False) -> Mark:
        name = self._new_step(name)
        if not self.job_id:
            raise StepError(f"Step {name!r} has no job to suspend. Enqueue the task; in a test, then call run_jobs().")
        if inside := inside_step.get() if on_loop else min(self.steps_under_way, default=None):
            raise StepError(f"Step {name!r} cannot wait while step {inside!r} of once() is under way. Move it out.")
        if self.link.in_transaction():
            raise StepError(f"Step {name!r} cannot wait inside a transaction, which that would roll back. Move it out.")
        return Mark(self.claim, StepAction.REACH, name, timing, kind.value)

    @asynccontextmanager
    async def _awaiting(
        self, name: str, kind: StepKind, timing: str | None = None
    ) -> AsyncIterator[tuple[Mark, StepReply]]:
        """A job suspends in one wait at a time. Children run all the same, but a value or a time would be missed."""
        async with self._sparing_side_effects():
            if self._awaited and {kind, *self._awaited.values()} & {StepKind.RECEIVE, StepKind.SUSPEND}:
                self.misuse = StepError(
                    f"Steps {min(self._awaited)!r} and {name!r} cannot wait side by side. Await one after the other. "
                    "To wait for either of two answers, receive one name and send the answer as its value."
                )
                raise self.misuse
            mark = self._before_wait(name, kind, timing, on_loop=True)
            self._awaited[mark.step] = kind
            try:
                yield mark, await self._areach(mark)
            finally:
                if not self.suspension:  # Otherwise it still waits, however soon its task has ended.
                    del self._awaited[mark.step]

    def _reach(self, mark: Mark) -> StepReply:
        if self._finished_steps is None:
            self._finished_steps = self._reply_to(mark._replace(action=StepAction.RECALL)).recalled
        return self._reached(mark, self._recalled(mark) or self._reply_to(mark))

    async def _areach(self, mark: Mark) -> StepReply:
        if self._finished_steps is None:
            self._finished_steps = (await self._areply_to(mark._replace(action=StepAction.RECALL))).recalled
        return self._reached(mark, self._recalled(mark) or await self._areply_to(mark))

    def _reached(self, mark: Mark, reply: StepReply) -> StepReply:
        self._stop_if_lost(reply)
        if reply.permit is Permit.CANCELLED:
            self._stop_as_cancelled()
        if reply.permit is Permit.REFUSED:
            raise StepError(reply.result)
        if reply.permit is Permit.OVER_LIMIT:
            raise LimitReached(workflows.too_many_steps(self.job_id, mark.step))
        if reply.permit is Permit.WAIT:
            self._suspend_in(mark)
        return reply

    def _stop_as_cancelled(self) -> None:
        self.abort(CANCELLED)
        self.check()

    def _suspend_in(self, mark: Mark) -> NoReturn:
        self.suspension = self.suspension or Suspension(mark.step, this_thread_and_task())
        raise Suspended(f"The job waits in step {mark.step!r}.")

    def _saving(self, mark: Mark, value: Any) -> Mark:
        if inspect.iscoroutine(value):
            value.close()
            raise StepError(f"Step {mark.step!r} returned a coroutine; use `await context.acheckpoint(...)`.")
        self._refuse_if_suspended(mark.step)
        if self.abort_seen:  # it may have given up halfway
            self.check()
        try:
            return mark._replace(action=StepAction.SAVE, text=payloads.encode_result(value))
        except InvalidJob as error:
            raise InvalidJob(f"What step {mark.step!r} returned cannot be stored: {error}") from None

    def _batch_of(self, mark: Mark, reply: StepReply, requests: Iterable[Request], allow_failures: bool) -> "Batch":
        from queueops.models import Batch
        from queueops.store import batches

        if reply.permit is not Permit.OK:
            with self.own_queries():
                batch = Batch.objects.get(id=int(reply.result or 0))
                if batch.allow_failures != bool(allow_failures) and batch.failed_when_let_go is None:  # after a deploy
                    batches.set_allow_failures(batch.pk, bool(allow_failures))
            return batch
        self.link.store_marks()
        try:
            with self.own_queries(may_be_large=True):
                return batches.create_for_step(mark, requests, bool(allow_failures))
        except batches.LeaseLost:
            self._stop_if_lost(StepReply(Permit.LOST))
            raise
        except batches.Cancelled:
            self._stop_as_cancelled()
            raise

    def _ended(self, mark: Mark, batch: "Batch") -> "Batch":
        if batch.failed_when_let_go is None:
            self._suspend_in(mark)
        return batch.as_let_go()

    def _result_of(self, mark: Mark, batch: "Batch") -> Any:
        from queueops import results

        with self.own_queries():
            job = batch.jobs.get()
            failure = results.failure_of(job) if batch.failed else None
        if failure is not None:
            self._raise_from_wait(mark, failure)
        return results.result_of(job)

    def _value_of(self, mark: Mark, reply: StepReply) -> Any:
        if reply.permit is Permit.FAILED_BEFORE:
            self._raise_from_wait(mark, TimeoutError(f"No value was sent for {mark.step!r} in time."))
        return json.loads(reply.result or "null")

    def _raise_from_wait(self, mark: Mark, error: Exception) -> NoReturn:
        self.raised_by_waits[mark.step] = error, len(self.step_names)
        raise error


def _timing(what: str, when: object) -> str:
    """``[time, delay]``, in microseconds. A delay counts by the database's clock, from when the wait is stored."""
    moment = options.when(what, when)
    return json.dumps(
        [max(to_micros(moment), 1), None] if isinstance(moment, datetime) else [None, round(moment * SECOND)]
    )
