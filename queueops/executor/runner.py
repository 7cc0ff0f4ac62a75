"""The process that runs handlers: threads for ``def``, an event loop for ``async def``."""

import asyncio
import atexit
import contextvars
import itertools
import os
import socket
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.conf import settings
from django.urls import set_script_prefix

from queueops.channel import Reader, Writer
from queueops.context import Context
from queueops.declare import Task
from queueops.executor import attempt, connections, logs
from queueops.executor.boot import crash
from queueops.executor.threads import Threads
from queueops.rules.endings import Ending, Outcome
from queueops.store.records import Claim, ClaimId, StepReply


class Executor:
    """Also the ``Link`` of its attempts: it passes their marks, progress and logs to the coordinator."""

    def __init__(self, sock: socket.socket) -> None:
        self._send = Writer(sock).send
        self._running: dict[ClaimId, Context] = {}
        self._threads = Threads(self._run_sync)
        self._async: dict[ClaimId, asyncio.Task[None]] = {}
        self._questions: dict[int, Future[StepReply]] = {}
        self._numbers = itertools.count()
        self._progress: dict[ClaimId, dict[str, Any]] = {}
        self._script_name = settings.FORCE_SCRIPT_NAME

    def serve(self, reader: Reader) -> None:
        logs.install()
        with suppress(AttributeError):  # what a handler prints must not be lost with a kill
            sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        self._send("ready")
        while True:
            for word, *arguments in reader.read():
                getattr(self, f"_on_{word}")(*arguments)

    # Messages from the coordinator

    def _on_run(self, claims: list[tuple[Any, ...]]) -> None:
        sync = []
        for claim in map(Claim._make, claims):
            context = self._running[claim.id] = Context(claim, self)
            task = attempt.resolve(claim)
            if isinstance(task, Outcome):
                self._report(context, task, time.monotonic())
            elif task.is_async:
                self._loop.call_soon_threadsafe(self._start_async, task, context)
            else:
                if task.atomic:
                    self._send("atomic", claim.id, task.blocks_writers)
                sync.append((task, context))
        self._threads.submit(sync)

    def _on_abort(self, claim_id: ClaimId, outcome: Outcome) -> None:
        if context := self._running.get(claim_id):
            context.abort(outcome)

    def _on_answer(self, number: int, answer: StepReply) -> None:
        self._questions.pop(number).set_result(answer)

    def _on_quit(self) -> None:
        atexit._run_exitfuncs()  # error reporters flush here; threads that a handler left behind are not waited for
        os._exit(0)

    # Running handlers

    def _run_sync(self, job: tuple[Task[..., Any], Context]) -> None:
        task, context = job
        started = self._begin()
        try:
            outcome = attempt.run(task, context)
            connections.clean_up()
            self._report(context, outcome, started)
        except BaseException:
            crash()  # our own code failed; dying is the one report that leaves no job stuck

    def _start_async(self, task: Task[..., Any], context: Context) -> None:
        running = self._loop.create_task(self._run_async(task, context), context=contextvars.Context())
        self._async[context.claim.id] = running  # the loop keeps only a weak reference

    async def _run_async(self, task: Task[..., Any], context: Context) -> None:
        started = self._begin()
        try:
            async with ThreadSensitiveContext():
                outcome = await attempt.arun(task, context)
                # This also waits for sync code that a cancelled handler left running in the job's thread.
                await sync_to_async(connections.clean_up)(keep=False)
            del self._async[context.claim.id]
            self._report(context, outcome, started)
        except BaseException:
            crash()

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.new_event_loop()

        def run() -> None:
            while True:
                with suppress(BaseException):  # a SystemExit in a task that a handler spawned escapes the loop
                    loop.run_forever()

        threading.Thread(target=run, name="queueops-async", daemon=True).start()
        return loop

    def _begin(self) -> float:
        if self._script_name:
            set_script_prefix(self._script_name)
        return time.monotonic()

    def _report(self, context: Context, outcome: Outcome, started: float) -> None:
        claim_id = context.claim.id
        del self._running[claim_id]
        if self._progress:
            self._send_progress(claim_id)
        # At once, not in a batch: the next handler may take the whole process down.
        # A plain result goes as its JSON alone, which is far cheaper to pickle.
        said = outcome.result if outcome.ending is Ending.RETURNED else outcome
        self._send("ended", claim_id, said, time.monotonic() - started)

    # The Link

    def mark(self, claim: Claim, what: str, *details: Any) -> Future[StepReply]:
        number = next(self._numbers)
        answer = self._questions[number] = Future()
        self._send("mark", claim.id, number, what, details)
        return answer

    def progress(self, claim: Claim, progress: dict[str, Any]) -> None:
        first = claim.id not in self._progress
        self._progress[claim.id] = progress
        if first:  # the last of the next tenth of a second is what gets sent
            timer = threading.Timer(0.1, self._send_progress, [claim.id])
            timer.daemon = True
            timer.start()

    def _send_progress(self, claim_id: ClaimId) -> None:
        if progress := self._progress.pop(claim_id, None):
            self._send("progress", claim_id, progress)

    def log(self, claim: Claim, line: str) -> None:
        self._send("log", claim.id, line)

    def obstacle_to_steps(self) -> str | None:
        if connections.holds_the_queues_file():
            return "a transaction is open on the queue's SQLite file, which has one writer. Call it outside of that."
        return None
