"""The calls of a workflow. A job that has to wait leaves its handler, and runs it again from the top to go on.

Each call then returns or raises what it did before. The store is imported where it is used, as in ``declare``.
"""

import asyncio
import functools
import inspect
import json
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any, NoReturn

from asgiref.sync import sync_to_async

from queueops.context import holding, misfits
from queueops.context.base import inside_step
from queueops.context.steps import Replaces, Steps
from queueops.exceptions import InvalidJob, LimitReached, StepError
from queueops.fields import SECOND, to_micros
from queueops.rules import options, workflows
from queueops.rules.arguments import payloads
from queueops.rules.declarations import Duration
from queueops.rules.failures.endings import CANCELLED, LEASE_LOST
from queueops.rules.requests import Request
from queueops.rules.step_calls import Child, StepCall
from queueops.rules.workflows import THEN, StepKind
from queueops.store.records import Mark, Permit, StepAction, StepReply

if TYPE_CHECKING:
    from queueops.context.children import Children
    from queueops.models import Batch


class Workflow(Steps):
    @functools.cached_property
    def batch(self) -> "Batch | None":
        if not self.claim.has_waited:
            return None
        from queueops.models import Batch

        with self.own_queries():
            batch = Batch.objects.filter(waiter_id=self.job_id, step=THEN).first()
        return batch and batch.as_let_go()

    @functools.cached_property
    def children(self) -> "Children":
        from queueops.context.children import Children

        return Children(self.job_id)

    def checkpoint(self, name: str, fn: Callable[[], Any], *, replaces: Replaces = None) -> Any:
        with self._step(self._checkpoint_mark(name, fn), replaces) as mark:
            reply = self._reach(mark)
            if reply.permit is not Permit.OK:
                return self._stored_result(mark, reply)
            with self._noting_a_failure(mark):
                value = fn()
            save = self._saving(mark, value)
            if mark.step in self._doubtful:
                self._doubtful[mark.step] = save
            else:
                self._stop_if_lost(self._reply(self._send_ending(save)))
            return self.given(json.loads(save.text or "null"), mark.step)

    async def acheckpoint(self, name: str, fn: Callable[[], Any], *, replaces: Replaces = None) -> Any:
        async with self._astep(self._checkpoint_mark(name, fn), replaces) as mark:
            reply = await self._areach(mark)
            if reply.permit is Permit.FAILED_BEFORE:
                await self._wait_if_cancelled_before(mark, reply)
            if reply.permit is not Permit.OK:
                return self._stored_result(mark, reply)
            with self._noting_a_failure(mark):
                value = await self._acall(fn)
            save = self._saving(mark, value)
            if mark.step in self._doubtful:
                self._doubtful[mark.step] = save
            else:
                self._stop_if_lost(await self._areply(self._send_ending(save)))
            return self.given(json.loads(save.text or "null"), mark.step)

    def gather(
        self, name: str, requests: Iterable[Request], allow_failures: bool = False, *, replaces: Replaces = None
    ) -> "Batch":
        with self._waiting(self._wait_mark(name, StepKind.GATHER), replaces) as (mark, reply):
            return self._ended(mark, self._batch_of(mark, reply, requests, allow_failures))

    async def agather(
        self,
        name: str,
        requests: Iterable[Request] | AsyncIterable[Request],
        allow_failures: bool = False,
        *,
        replaces: Replaces = None,
    ) -> "Batch":
        async with self._awaiting(self._wait_mark(name, StepKind.GATHER), replaces) as (mark, reply):
            if isinstance(requests, AsyncIterable):
                requests = [request async for request in requests] if reply.permit is Permit.OK else []
            return self._ended(mark, await sync_to_async(self._batch_of)(mark, reply, requests, allow_failures))

    def run(self, name: str, request: Request, *, replaces: Replaces = None) -> Any:
        with self._waiting(self._run_mark(name, request), replaces) as (mark, reply):
            batch = self._batch_of(mark, reply, [request], True)
            return self._result_of(mark, self._ended(mark, batch))

    async def arun(self, name: str, request: Request, *, replaces: Replaces = None) -> Any:
        async with self._awaiting(self._run_mark(name, request), replaces) as (mark, reply):
            batch = await sync_to_async(self._batch_of)(mark, reply, [request], True)
            return await sync_to_async(self._result_of)(mark, self._ended(mark, batch))

    def receive(self, name: str, timeout: datetime | Duration | None = None, *, replaces: Replaces = None) -> Any:
        timing = None if timeout is None else _timing("timeout", timeout)
        with self._waiting(self._wait_mark(name, StepKind.RECEIVE, timing), replaces) as (mark, reply):
            return self._value_of(mark, reply)

    async def areceive(
        self, name: str, timeout: datetime | Duration | None = None, *, replaces: Replaces = None
    ) -> Any:
        timing = None if timeout is None else _timing("timeout", timeout)
        async with self._awaiting(self._wait_mark(name, StepKind.RECEIVE, timing), replaces) as (mark, reply):
            return self._value_of(mark, reply)

    def suspend(self, name: str, until: datetime | Duration, *, replaces: Replaces = None) -> None:
        with self._waiting(self._wait_mark(name, StepKind.SUSPEND, _timing("until", until)), replaces):
            pass

    async def asuspend(self, name: str, until: datetime | Duration, *, replaces: Replaces = None) -> None:
        async with self._awaiting(self._wait_mark(name, StepKind.SUSPEND, _timing("until", until)), replaces):
            pass

    def _checkpoint_mark(self, name: str, fn: object) -> Mark:
        if not callable(fn):
            raise StepError(f"Step {name!r} needs a function, such as `lambda: item_ids(order)`, not its result.")
        return Mark(self.claim, StepAction.REACH, name, kind=StepKind.CHECKPOINT.value)

    def _wait_mark(self, name: str, kind: StepKind, timing: str | None = None) -> Mark:
        if not self.job_id:
            raise StepError(f"Step {name!r} has no job to suspend. Enqueue the task; in a test, then call run_jobs().")
        return Mark(self.claim, StepAction.REACH, name, timing, kind.value)

    def _run_mark(self, name: str, request: Request) -> Mark:
        child = Child.of(workflows.check_own_job("The request", request))
        return self._wait_mark(name, StepKind.RUN)._replace(call=StepCall(child=child))

    @contextmanager
    def _noting_a_failure(self, mark: Mark) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        except asyncio.CancelledError:
            if not (self.abort_with or self.suspension):
                self._note_failure(mark._replace(action=StepAction.FAIL), None, time.monotonic() - began)
            raise
        except Exception as error:
            comes_back_anyway = any(error is raised for raised, _ in self.raised_by_waits.values())
            if not (comes_back_anyway or self.abort_seen):
                self._note_failure(mark._replace(action=StepAction.FAIL), error)
            raise

    async def _wait_if_cancelled_before(self, mark: Mark, reply: StepReply) -> None:
        """The handler has once given up on this checkpoint and gone on, so it must get no result now either."""
        seconds = json.loads(reply.result or "{}").get("cancelled_after")
        if seconds is None:
            return
        self._failed_steps.add(mark, None, is_kept=True)
        (await self.arecall()).order.leave(mark.step)
        await asyncio.sleep(seconds + holding.PATIENCE)
        self._misfit(misfits.not_cancelled_again(mark.step))

    @contextmanager
    def _waiting(self, mark: Mark, replaces: Replaces) -> Iterator[tuple[Mark, StepReply]]:
        _refuse_to_wait_inside(mark, min(self.steps_under_way, default=None))
        with self._step(mark, replaces) as mark:
            yield mark, self._reach(mark)

    @asynccontextmanager
    async def _awaiting(self, mark: Mark, replaces: Replaces) -> AsyncIterator[tuple[Mark, StepReply]]:
        """A job suspends in one wait at a time. Children run all the same, but a value or a time would be missed."""
        name = mark.step
        if self._awaited and {mark.kind, *self._awaited.values()} & {StepKind.RECEIVE, StepKind.SUSPEND}:
            self._misfit(
                f"Steps {min(self._awaited)!r} and {name!r} cannot wait side by side. Await one after the other. "
                "To wait for either of two answers, receive one name and send the answer as its value."
            )
        _refuse_to_wait_inside(mark, inside_step.get())
        self._awaited[name] = mark.kind
        try:
            async with self._astep(mark, replaces) as mark:
                yield mark, await self._areach(mark)
        finally:
            if not self.suspension:  # Otherwise it still waits, however soon its task has ended.
                self._awaited.pop(name, None)

    def _reach(self, mark: Mark) -> StepReply:
        return self._reached(mark, self._recalled(mark) or self._reply_to(mark))

    async def _areach(self, mark: Mark) -> StepReply:
        return self._reached(mark, await self._arecalled(mark) or await self._areply_to(mark))

    def _reached(self, mark: Mark, reply: StepReply) -> StepReply:
        self._stop_if_lost(reply)
        if reply.permit is Permit.CANCELLED:
            self.stop(CANCELLED)
        if reply.permit is Permit.OVER_LIMIT:
            raise LimitReached(workflows.too_many_steps(self.job_id, mark.step))
        if reply.permit is Permit.WAIT:
            self._suspend_in(mark.step)
        return reply

    def _saving(self, mark: Mark, value: Any) -> Mark:
        if inspect.iscoroutine(value):
            value.close()
            raise StepError(f"Step {mark.step!r} returned a coroutine; use `await context.acheckpoint(...)`.")
        self._refuse_if_suspended(mark.step)
        if self.abort_seen:  # it may have given up halfway
            self.check()
        try:
            result = payloads.encode_result(value)
        except InvalidJob as error:
            raise InvalidJob(f"What step {mark.step!r} returned cannot be stored: {error}") from None
        self.list_secrets_in(result)
        return mark._replace(action=StepAction.SAVE, text=result)

    def _batch_of(self, mark: Mark, reply: StepReply, requests: Iterable[Request], allow_failures: bool) -> "Batch":
        from queueops.store.batches import new_batches

        if reply.permit is not Permit.OK:
            with self.own_queries():
                batch = self.children.batch(int(reply.result or 0))
                if batch.allow_failures != bool(allow_failures) and batch.failed_when_let_go is None:  # after a deploy
                    new_batches.set_allow_failures(batch.pk, bool(allow_failures))
            return batch
        self.link.store_marks()
        try:
            with self.own_queries(may_be_large=True):
                return new_batches.create_for_step(mark, requests, bool(allow_failures))
        except new_batches.LeaseLost:
            self.stop(LEASE_LOST)
        except new_batches.Cancelled:
            self.stop(CANCELLED)

    def _ended(self, mark: Mark, batch: "Batch") -> "Batch":
        if batch.failed_when_let_go is None:
            self._suspend_in(mark.step)
        return batch.as_let_go()

    def _result_of(self, mark: Mark, batch: "Batch") -> Any:
        from queueops import results

        if batch.failed:
            with self.own_queries():
                child = self.children.failure(batch)
            self._raise_from_wait(mark, results.failure_of(child.job, child.note, child.raised))
        with self.own_queries():
            members = self.children.results(batch)
        (member,) = results.all_of(batch, members)
        result = self.given(json.loads(member.result_json or "null"), mark.step)
        return results.converted(member.task, result)

    def _value_of(self, mark: Mark, reply: StepReply) -> Any:
        if reply.permit is Permit.FAILED_BEFORE:
            self._raise_from_wait(mark, TimeoutError(f"No value was sent for {mark.step!r} in time."))
        return self.given(json.loads(reply.result or "null"), mark.step)

    def _raise_from_wait(self, mark: Mark, error: Exception) -> NoReturn:
        self.raised_by_waits[mark.step] = error, len(self.step_names)
        raise error


def _refuse_to_wait_inside(wait: Mark, side_effect: str | None) -> None:
    if side_effect:
        raise StepError(
            f"Step {wait.step!r} cannot wait while step {side_effect!r} of once() is under way. Move it out."
        )


def _timing(what: str, when: object) -> str:
    """``[time, delay]``, in microseconds. A delay counts by the database's clock, from when the wait is stored."""
    moment = options.when(what, when)
    return json.dumps(
        [max(to_micros(moment), 1), None] if isinstance(moment, datetime) else [None, round(moment * SECOND)]
    )
