"""``--inline``: an ordinary worker in background threads, whose one slot is this process's main thread."""

import asyncio
import contextvars
import dataclasses
import functools
import signal
import threading
from types import FrameType
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.conf import settings
from django.urls import set_script_prefix

from queueops import protocol
from queueops.conf import config
from queueops.context.inner import InnerContext
from queueops.development.debugger import is_under_debugger
from queueops.development.slot import InlineSlot
from queueops.exceptions import Aborted
from queueops.executor import attempt, connections, forks, logs
from queueops.executor.threads import usual_signals
from queueops.registry import extensions
from queueops.rules.failures.endings import Outcome
from queueops.store import db
from queueops.worker.log import logger
from queueops.worker.main import Worker
from queueops.worker.options import WorkerError, WorkerOptions
from queueops.worker.stop import Stop

# On SQLite a debugger that has stopped inside a transaction stops the heartbeat too. All workers are then on one
# machine, where a dead one is recovered at once, so a long lease delays nothing.
_LEASE_ON_SQLITE = 12 * 3600


def run_inline(options: WorkerOptions, stop: Stop) -> None:
    if threading.current_thread() is not threading.main_thread():
        raise WorkerError("--inline runs jobs on the main thread, so it must be started there.")
    _behave_like_an_executor()
    if db.vendor().ONE_WRITER:
        options = dataclasses.replace(options, lease=max(config().lease, _LEASE_ON_SQLITE))
    slot = InlineSlot(stop)
    worker = Worker(options, stop, slot)
    logger.info("Running jobs one at a time in this process. Timeouts and isolate=True do not apply.")
    deadlines = stop.start_thread("deadlines", worker.run)
    _MainThread(slot).serve()
    deadlines.join()


@functools.cache
def _behave_like_an_executor() -> None:
    logs.install()
    connections.install(slots=1)
    forks.install(None, [signal.SIGTERM, signal.SIGINT, protocol.INTERRUPT])
    extensions.tell(lambda each: each.executor_started())


class _MainThread:
    def __init__(self, slot: InlineSlot) -> None:
        self._slot = slot
        self._in_handler: InnerContext | None = None
        self._note_signal: Any = signal.getsignal(signal.SIGINT)

    def serve(self) -> None:
        """Returns once the worker has ended."""
        signal.signal(signal.SIGINT, self._ctrl_c)
        before = signal.signal(protocol.INTERRUPT, self._interrupt)
        restore_signals = usual_signals()
        try:
            while context := self._slot.next_job():
                try:
                    outcome = contextvars.Context().run(self._run, context)
                finally:
                    restore_signals()  # pdb, for one, keeps Ctrl-C for itself after `continue`
                connections.clean_up()
                self._slot.report(context, outcome)
                context.close()
        finally:
            signal.signal(protocol.INTERRUPT, before)

    def _run(self, context: InnerContext) -> Outcome:
        if settings.FORCE_SCRIPT_NAME:
            set_script_prefix(settings.FORCE_SCRIPT_NAME)
        task = attempt.resolve(context.claim)
        if isinstance(task, Outcome):
            return task
        try:
            self._in_handler = context
            is_async = attempt.starts_on_the_loop(task)
            ended = functools.partial(attempt.arun, task, context) if is_async else attempt.run(task, context)
            outcome = ended if isinstance(ended, Outcome) else asyncio.run(_awaited(ended))
            self._in_handler = None
        except Aborted:  # the interrupt has hit just before or after the handler
            assert context.abort_with
            return context.abort_with
        return outcome

    def _ctrl_c(self, number: int, frame: FrameType | None) -> None:
        if is_under_debugger(frame):
            raise KeyboardInterrupt  # which clears the debugger's prompt, as in any program
        self._note_signal(number, frame)

    def _interrupt(self, *_: object) -> None:
        if (context := self._in_handler) and context.abort_with and not context.abort_raised:
            context.abort_seen = context.abort_raised = True
            raise Aborted(context.abort_with.note)


async def _awaited(rest: attempt.Rest) -> Outcome:
    async with ThreadSensitiveContext():
        outcome = await rest()
        await sync_to_async(connections.clean_up)(keep=False)
    return outcome
