"""How a handler is left when its job has to wait, also if the wait is in a task beside the handler's own."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, NoReturn

from queueops.context.base import BaseContext, Suspension, inside_step, this_thread_and_task
from queueops.exceptions import Aborted, StepError, Suspended
from queueops.rules.failures.endings import Ending

_LOOP_TURNS = 10  # of the event loop, which take a result through a few layers of tasks to the handler


class Suspending(BaseContext):
    handler_task: asyncio.Task[Any] | None = None
    suspension_raised = False  # where the handler could see it
    cancelled_to_suspend = False
    _waits_starting = 0  # that async code has begun, and that have neither ended nor suspended the job yet

    def _suspend_in(self, step: str, yields_because: str = "") -> NoReturn:
        self.suspension = self.suspension or Suspension(step, this_thread_and_task(), yields_because)
        raise Suspended(f"The job waits in step {step!r}.")

    def _refuse_if_suspended(self, name: str) -> None:
        suspension = self.suspension
        if not suspension:
            return
        if suspension.raised_in == this_thread_and_task():
            raise StepError(f"Step {name!r} cannot go on. {suspension.caught}")
        if not inside_step.get():  # A side effect that is under way gets to finish, with the steps inside it.
            raise Suspended(f"The job waits in step {suspension.step!r}.")

    @contextmanager
    def _leaving(self) -> Iterator[None]:
        """Around a named call of sync code."""
        try:
            yield
        except Suspended:
            self.suspension_raised = True
            raise

    @asynccontextmanager
    async def _aleaving(self, *, is_wait: bool) -> AsyncIterator[None]:
        """Around a named call of async code. Leaving cancels the other tasks, so their side effects finish first."""
        try:
            self._waits_starting += is_wait
            try:
                yield
            finally:
                self._waits_starting -= is_wait
        except Aborted:
            lacks_a_connection = self.abort_with is not None and self.abort_with.ending is Ending.NO_CONNECTION
            while lacks_a_connection and self.steps_under_way and not inside_step.get():
                await asyncio.sleep(0.005)
            raise
        except Suspended:
            while (self.steps_under_way or self._waits_starting) and not inside_step.get():
                await asyncio.sleep(0.005)
            await self._cancel_the_handler()
            self.suspension_raised = True
            raise

    async def _cancel_the_handler(self) -> None:
        """To ``asyncio.gather`` or ``asyncio.wait``, an exception from another task can be just one more result."""
        handler = self.handler_task
        if handler is None or handler is asyncio.current_task() or handler.get_loop() is not asyncio.get_running_loop():
            return
        await let_other_tasks_run()  # An error of one of those side effects is the handler's to see.
        if self.misuse:  # The job is not going to wait, and the handler will meet that error.
            return
        if not self.cancelled_to_suspend and not handler.done():
            self.cancelled_to_suspend = self.suspension_raised = True
            handler.cancel()
        await asyncio.sleep(0)  # The cancel arrives here, if the handler awaits this task.
        raise asyncio.CancelledError


async def let_other_tasks_run() -> None:
    for _ in range(_LOOP_TURNS):
        await asyncio.sleep(0)
