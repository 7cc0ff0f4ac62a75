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

from queueops import protocol
from queueops.context import Context
from queueops.declare import Task
from queueops.executor import attempt, connections, logs
from queueops.executor.boot import crash
from queueops.executor.threads import Threads
from queueops.rules.endings import Ending, Outcome
from queueops.store.records import Claim, ClaimId, Mark, StepReply


class Runner:
    """Also the ``Link`` of its attempts: it passes their marks, progress and logs to the worker."""

    def __init__(self, sock: socket.socket) -> None:
        self._send = protocol.Writer(sock).send
        self._running: dict[ClaimId, Context] = {}
        self._threads = Threads(self._run_sync)
        self._async: dict[ClaimId, asyncio.Task[None]] = {}
        self._awaiting_reply: dict[int, Future[StepReply]] = {}
        self._numbers = itertools.count()
        self._progress: dict[ClaimId, dict[str, Any]] = {}
        self._script_name = settings.FORCE_SCRIPT_NAME

    def serve(self, reader: protocol.Reader) -> None:
        logs.install()
        with suppress(AttributeError):  # what a handler prints must not be lost with a kill
            sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        self._send(protocol.Ready())
        while True:
            for message in reader.read():
                self._heard(message)

    # Messages from the worker

    def _heard(self, message: protocol.Message) -> None:
        match message:
            case protocol.Run():
                self._start(message.claims)
            case protocol.StepMarked():
                self._awaiting_reply.pop(message.number).set_result(message.reply)
            case protocol.Abort():
                if context := self._running.get(message.claim_id):
                    context.abort(message.outcome)
            case protocol.Quit():
                atexit._run_exitfuncs()  # error reporters flush here; threads that a handler left are not waited for
                os._exit(0)

    def _start(self, claims: list[Claim]) -> None:
        sync = []
        for claim in claims:
            context = self._running[claim.id] = Context(claim, self)
            task = attempt.resolve(claim)
            if isinstance(task, Outcome):
                self._report(context, task, time.monotonic())
            elif task.is_async:
                self._loop.call_soon_threadsafe(self._start_async, task, context)
            else:
                if task.atomic:
                    self._send(protocol.Atomic(claim.id, task.blocks_writers))
                sync.append((task, context))
        self._threads.submit(sync)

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
        seconds, outlived = time.monotonic() - started, bool(context.steps_under_way)
        if outcome.ending is Ending.RETURNED and not outlived:
            self._send(protocol.Returned(claim_id, outcome.result, seconds))
        else:
            self._send(protocol.Ended(claim_id, outcome, seconds, outlived))

    # The Link

    def mark(self, mark: Mark) -> Future[StepReply]:
        number = next(self._numbers)
        reply = self._awaiting_reply[number] = Future()
        self._send(protocol.MarkStep(mark.claim.id, number, mark.action, mark.step, mark.text))
        return reply

    def progress(self, claim: Claim, progress: dict[str, Any]) -> None:
        first = claim.id not in self._progress
        self._progress[claim.id] = progress
        if first:  # the last of the next tenth of a second is what gets sent
            timer = threading.Timer(0.1, self._send_progress, [claim.id])
            timer.daemon = True
            timer.start()

    def _send_progress(self, claim_id: ClaimId) -> None:
        if progress := self._progress.pop(claim_id, None):
            self._send(protocol.Progressed(claim_id, progress))

    def log(self, claim: Claim, line: str) -> None:
        self._send(protocol.Logged(claim.id, line))

    def obstacle_to_steps(self) -> str | None:
        if connections.holds_the_queues_file():
            return "a transaction is open on the queue's SQLite file, which has one writer. Call it outside of that."
        return None
