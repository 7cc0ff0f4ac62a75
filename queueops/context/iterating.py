"""``context.iterate``: a step that goes through many items in chunks, and can go on from any of them."""

import functools
import inspect
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from asgiref.sync import async_to_sync, iscoroutinefunction, sync_to_async
from django.db import transaction

from queueops.context import misfits
from queueops.context.base import this_thread_and_task
from queueops.context.sources import AnotherSource, Source, Unfit, source_of
from queueops.context.steps import Replaces
from queueops.context.turn import Turn
from queueops.context.workflow import Workflow
from queueops.exceptions import InvalidJob
from queueops.rules import options
from queueops.rules.workflows import StepKind
from queueops.store.records import Mark, Permit, StepAction

if TYPE_CHECKING:
    from queueops.context.chunks import Chunks


class _Plan(NamedTuple):
    """The arguments of a call, checked."""

    name: str
    source: Source
    fn: Any
    size: int
    atomic: bool


class Iterating(Workflow):
    @functools.cached_property
    def _turn(self) -> Turn:
        return Turn()

    def iterate(self, name: str, source: object, fn: Any, chunk: int, atomic: bool, replaces: Replaces) -> int:
        if this_thread_and_task()[1] is not None:
            self._misfit(f"Step {name!r} would block the event loop; use `await context.aiterate(...)`.")
        plan = self._plan(name, source, fn, chunk, atomic)
        if not self.job_id:
            return self._without_a_job(plan)
        with self._step(self._iterate_mark(name), replaces) as mark:
            reply = self._reach(mark)
            if reply.permit is not Permit.OK:
                return int(self._stored_result(mark, reply))
            with self._going_through(mark):
                chunks = self._chunks(mark, plan)
                self._leave_if_asked(mark, chunks)
                while self._do_next(plan, chunks):
                    self._leave_if_asked(mark, chunks)
            done = chunks.finish()
            self._stop_if_lost(self._reply(self._send_ending(self._saving(mark, done))))
            return done

    async def aiterate(self, name: str, source: object, fn: Any, chunk: int, atomic: bool, replaces: Replaces) -> int:
        plan = self._plan(name, source, fn, chunk, atomic)
        if not self.job_id:
            return await self._awithout_a_job(plan)
        async with self._astep(self._iterate_mark(name), replaces) as mark:
            reply = await self._areach(mark)
            if reply.permit is Permit.FAILED_BEFORE:
                await self._wait_if_cancelled_before(mark, reply)
            if reply.permit is not Permit.OK:
                return int(self._stored_result(mark, reply))
            with self._going_through(mark):
                chunks = await sync_to_async(self._chunks)(mark, plan)
                self._leave_if_asked(mark, chunks)
                while await self._ado_next(plan, chunks):
                    self._leave_if_asked(mark, chunks)
            done = chunks.finish()
            self._stop_if_lost(await self._areply(self._send_ending(self._saving(mark, done))))
            return done

    def _plan(self, name: str, source: object, fn: object, chunk: int, atomic: bool) -> _Plan:
        from queueops.store import db

        if not callable(fn):
            self._misfit(f"Step {name!r} needs a function that takes a list of items, not {type(fn).__name__}.")
        try:
            size = options.whole("Its chunk", chunk)
        except InvalidJob as error:
            self._misfit(f"Step {name!r} cannot start. {error}")
        with self._refusing_an_unfit_source(name):
            plan = _Plan(name, source_of(source, atomic=atomic), fn, size, bool(atomic))
        if atomic and (other := plan.source.database()) not in (None, db.alias()):
            self._misfit(
                f"Step {name!r} cannot be atomic: its rows are in the database {other!r}, and its cursor is in "
                f"{db.alias()!r}. Leave out atomic=True, and make its function safe to repeat."
            )
        return plan

    def _iterate_mark(self, name: str) -> Mark:
        """A yield leaves the handler at a moment that nobody chooses, so no other step may be under way."""
        self._refuse_a_second_iteration(name)
        if others := {*self.steps_under_way, *self._awaited}:
            self._misfit(f"Step {name!r} cannot iterate while step {min(others)!r} is under way. Move it out.")
        return Mark(self.claim, StepAction.REACH, name, kind=StepKind.ITERATE.value)

    def _refuse_a_second_iteration(self, name: str) -> None:
        if other := self._iterating_in:
            self._misfit(f"Steps {other!r} and {name!r} cannot iterate side by side. Put one after the other.")

    @contextmanager
    def _going_through(self, mark: Mark) -> Iterator[None]:
        self._refuse_a_second_iteration(mark.step)  # The other may have begun while this one was being reached.
        if self._enqueued_outside_steps:
            self._misfit(misfits.enqueue_before_iterate(self._enqueued_outside_steps, mark.step))
        self._iterating_in = mark.step
        try:
            with self._noting_a_failure(mark), self._refusing_an_unfit_source(mark.step):
                yield
        finally:
            self._iterating_in = None

    @contextmanager
    def _refusing_an_unfit_source(self, name: str) -> Iterator[None]:
        try:
            yield
        except AnotherSource as error:
            self._misfit(misfits.another_source(name, str(error)))
        except Unfit as error:
            self._misfit(f"Step {name!r} {error}")

    def _chunks(self, mark: Mark, plan: _Plan) -> "Chunks":
        from queueops.context.chunks import Chunks

        return Chunks(self, mark.step, plan.source, plan.size, self._turn)

    def _leave_if_asked(self, mark: Mark, chunks: "Chunks") -> None:
        if chunks.is_paused:
            self._suspend_in(mark.step)
        if chunks.yields_because:
            self._suspend_in(mark.step, yields_because=chunks.yields_because)

    def _do_next(self, plan: _Plan, chunks: "Chunks") -> bool:
        do_next = chunks.do_next_atomically if plan.atomic else chunks.do_next
        return do_next(lambda items: self._work_on(plan, items))

    async def _ado_next(self, plan: _Plan, chunks: "Chunks") -> bool:
        if plan.atomic:
            return await sync_to_async(self._do_next)(plan, chunks)
        chunk = await sync_to_async(chunks.read)()
        if chunk is None:
            return False
        if chunk.items:
            await self._awork_on(plan, chunk.items)
        await sync_to_async(chunks.store)(chunk)
        return True

    def _work_on(self, plan: _Plan, items: list[Any]) -> None:
        self._refuse_work_not_done(plan, plan.fn(items))

    async def _awork_on(self, plan: _Plan, items: list[Any]) -> None:
        """A plain function runs in a thread, where it can use the ORM."""
        value = plan.fn(items) if iscoroutinefunction(plan.fn) else await sync_to_async(lambda: plan.fn(items))()
        self._refuse_work_not_done(plan, await value if inspect.isawaitable(value) else value)

    def _refuse_work_not_done(self, plan: _Plan, returned: object) -> None:
        if inspect.iscoroutine(returned):
            returned.close()
            advice = "atomic=True needs a plain def." if plan.atomic else "Use `await context.aiterate(...)`."
            self._never_ran(plan, "a coroutine", advice)
        if inspect.isgenerator(returned) or inspect.isasyncgen(returned) or isinstance(returned, map | filter):
            self._never_ran(plan, "a generator", "Write a loop.")

    def _never_ran(self, plan: _Plan, what: str, advice: str) -> NoReturn:
        self._misfit(f"The function of step {plan.name!r} returned {what}, whose code never ran. {advice}")

    # In `task.call()` there is no job, and so no cursor to store.

    def _without_a_job(self, plan: _Plan) -> int:
        from queueops.store import db

        cursor = plan.source.start()
        while True:
            with transaction.atomic(db.alias()) if plan.atomic else nullcontext():
                chunk = plan.source.read(cursor, plan.size)
                if chunk is None:
                    return cursor.done
                self._work_on(plan, chunk.items)
            cursor = cursor.advanced(chunk.size, chunk.end, 0)

    async def _awithout_a_job(self, plan: _Plan) -> int:
        if not plan.atomic:
            plan = plan._replace(fn=functools.partial(async_to_sync(self._awork_on), plan))
        return await sync_to_async(self._without_a_job)(plan)
