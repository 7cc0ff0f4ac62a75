"""The process that runs handlers: threads for ``def``, an event loop for ``async def``."""

import asyncio
import contextvars
import functools
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import Any, NoReturn

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.conf import settings
from django.urls import set_script_prefix

from queueops import protocol
from queueops.context.base import current
from queueops.context.inner import InnerContext
from queueops.declare import Task
from queueops.exceptions import Aborted
from queueops.executor import attempt, background, connections, forks, internals, logs
from queueops.executor.boot import SHUTDOWN_SIGNALS, crash
from queueops.executor.link import WorkerLink
from queueops.executor.loop import Loop
from queueops.executor.slots import Prefetched, SlotQueue
from queueops.executor.threads import MainThread, Threads
from queueops.registry import extensions
from queueops.rules.failures.endings import Ending, Outcome, withdrawn
from queueops.store.records import Claim, ClaimId

_LOOK_EVERY = 0.02  # seconds, at what a handler has left running
_SOON_ENOUGH = 0.05  # seconds before its timeout, from which a handler may be aborted for it
_LOOP_WAS_BLOCKED = Outcome(Ending.UNSTARTED, note="The handler never started: its executor's event loop was blocked.")
_TOO_LATE = withdrawn("Its slot came too late.")


class Runner:
    def __init__(self, sock: socket.socket, slots: int) -> None:
        self._send = protocol.Writer(sock).send
        self._link = WorkerLink(self._send)
        self._running: dict[ClaimId, InnerContext] = {}
        self._slots = SlotQueue(slots)
        self._threads = MainThread(self._run_sync) if slots == 1 else Threads(self._run_sync, slots)
        self._in_handler: InnerContext | None = None  # of use only with one slot
        self._interrupted = False
        self._loop: Loop | None = None
        self._loop_lock = threading.Lock()
        self._handing_on = threading.Lock()  # so that an abort finds a prefetched job either waiting or running
        self._script_name = settings.FORCE_SCRIPT_NAME
        logs.install()
        connections.install(slots)
        background.install()
        internals.free_large_blocks_at_once()
        forks.install(sock, [*SHUTDOWN_SIGNALS, protocol.INTERRUPT] if slots == 1 else SHUTDOWN_SIGNALS)
        with suppress(AttributeError):  # what a handler prints must not be lost with a kill
            sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]

    def serve(self, reader: protocol.Reader) -> NoReturn:
        if isinstance(self._threads, MainThread):
            signal.signal(protocol.INTERRUPT, self._interrupt)
            threading.Thread(target=self._listen, args=[reader], name="queueops-listener", daemon=True).start()
            self._threads.serve()
        self._listen(reader)

    # Messages from the worker

    def _listen(self, reader: protocol.Reader) -> NoReturn:
        try:
            self._send(protocol.Ready())
            while True:
                for message in reader.read():
                    self._heard(message)
        except BaseException:
            crash()

    def _heard(self, message: protocol.Message) -> None:
        match message:
            case protocol.Run():
                self._admit(message.claims, message.start_by)
            case protocol.Withdraw():
                self._send(protocol.Withdrawn(self._slots.withdraw(set(message.claim_ids))))
            case protocol.StepMarked():
                self._link.replied(message)
            case protocol.Abort():
                with self._handing_on:
                    context = self._running.get(message.claim_id)
                if context:
                    self._abort(context, message.outcome)
            case protocol.RollCall():
                held = self._loop.held() if self._loop else set()
                self._send(protocol.Moving([key for key, each in self._running.copy().items() if each not in held]))
            case protocol.Quit():
                extensions.tell(lambda each: each.executor_stopping())
                internals.run_exit_handlers()  # Error reporters flush here.
                os._exit(0)

    def _admit(self, claims: list[Claim], start_by: float) -> None:
        with_slots = [claim for claim in claims if not claim.prefetched]
        prefetched = [Prefetched(claim, start_by) for claim in claims if claim.prefetched]
        starting = self._slots.admit(len(with_slots), prefetched)
        for claim in with_slots:
            self._start(self._new_context(claim))
        if starting:
            self._send(protocol.Starting([job.claim.id for job in starting]))
        for job in starting:
            self._start(self._new_context(job.claim), job.start_by)

    def _new_context(self, claim: Claim) -> InnerContext:
        context = self._running[claim.id] = InnerContext(claim, self._link)
        return context

    def _start(self, context: InnerContext, start_by: float | None = None) -> None:
        """Start a job that has a slot. If it is prefetched, the worker has been told.

        The clock is read after that was sent. So once ``start_by`` has passed, the worker knows of every start.
        """
        if start_by is not None and time.monotonic() > start_by:
            self._report(context, _TOO_LATE)
            return
        task = attempt.resolve(context.claim)
        if isinstance(task, Outcome):
            self._report(context, task)
        elif attempt.starts_on_the_loop(task):
            self._start_async(context, functools.partial(attempt.arun, task, context), contextvars.Context())
        else:
            if task.atomic:
                self._send(protocol.Atomic(context.claim.id, task.blocks_writers))
            self._threads.submit((task, context))

    def _abort(self, context: InnerContext, outcome: Outcome) -> None:
        """The worker counts a timeout from when it sent the job. Only here is it known how long the handler has had."""
        left = (context.claim.timeout or 0) - context.time_used()
        if outcome.ending is Ending.TIMEOUT and (left > _SOON_ENOUGH or context.began is None):
            self._send(protocol.MoreTime(context.claim.id, left, context.held_up))
        else:
            context.abort(outcome)
            if self._stops_at_once(context):
                signal.pthread_kill(threading.main_thread().ident or 0, protocol.INTERRUPT)

    def _stops_at_once(self, context: InnerContext) -> bool:
        """Whether the attempt is of a task that gets no time to notice its timeout or its cancel."""
        is_meant = context.abort_with is not None and context.abort_with.ending in (Ending.TIMEOUT, Ending.CANCELLED)
        return is_meant and context.is_foreign and isinstance(self._threads, MainThread)

    def _interrupt(self, *_: object) -> None:
        """Raise the abort inside the handler on the main thread, which is about to be killed."""
        time.sleep(0.05)  # if the handler held the GIL, the listener has yet to read the abort
        context = self._in_handler
        if context and context.abort_with and not context.abort_raised:
            self._interrupted = context.abort_seen = context.abort_raised = True
            raise Aborted(context.abort_with.note)

    # Running handlers

    def _run_sync(self, job: tuple[Task[..., Any], InnerContext]) -> None:
        task, context = job
        try:
            if self._script_name:
                set_script_prefix(self._script_name)
            outcome = self._call(task, context)
            undone = connections.clean_up()
            if not isinstance(outcome, Outcome):
                self._start_async(context, outcome, contextvars.copy_context())
                return
            if undone:
                outcome = outcome.noting(undone)
            if self._interrupted:
                # It was stopped at any point whatever, so nothing more is run here. The kill ends the attempt.
                self._send(protocol.Lingering(context.claim.id, outcome, wants_kill=self._stops_at_once(context)))
                threading.Event().wait()
            while self._lingers(context, outcome, is_async=False):
                time.sleep(_LOOK_EVERY)
            self._report(context, outcome)
        except BaseException:
            crash()  # our own code failed; dying is the one report that leaves no job stuck

    def _call(self, task: Task[..., Any], context: InnerContext) -> Outcome | attempt.Rest:
        try:
            self._in_handler = context
            outcome = attempt.run(task, context)
            self._in_handler = None
        except Aborted:  # the interrupt has hit just before or after the handler
            assert context.abort_with
            return context.abort_with
        return outcome

    def _start_async(self, context: InnerContext, rest: attempt.Rest, scope: contextvars.Context) -> None:
        with self._loop_lock:
            if self._loop is None:
                self._loop = Loop(self._loop_is_blocked, lambda unstarted: self._report(unstarted, _LOOP_WAS_BLOCKED))
            loop = self._loop
        loop.start(context, lambda: self._run_async(loop, context, rest), scope)

    async def _run_async(self, loop: Loop, context: InnerContext, rest: attempt.Rest) -> None:
        try:
            if self._script_name:
                set_script_prefix(self._script_name)
            async with ThreadSensitiveContext():
                outcome = await rest()
                while self._lingers(context, outcome, is_async=True):
                    await asyncio.sleep(_LOOK_EVERY)
                if context.background and context.background.has_called:  # so it may have a thread for the ORM
                    undone = await sync_to_async(connections.clean_up)(keep=False)
                    outcome = outcome.noting(undone)
                current.set(None)  # what asgiref starts from here on is not the job's
            self._report(context, loop.finish(context, outcome))
        except BaseException:
            crash()

    def _loop_is_blocked(self, by: InnerContext | None) -> None:
        self._send(protocol.LoopBlocked(by.claim.id if by else None))

    def _lingers(self, context: InnerContext, outcome: Outcome, *, is_async: bool) -> bool:
        """Whether the attempt must wait for what its handler has left running. The worker hears what that is."""
        work = background.to_wait_for(context, outcome, is_async=is_async)
        if work and work != context.lingered_for:
            context.lingered_for = work
            note = f"Its handler {'left' if work.is_certain else 'may have left'} {work} running."
            self._send(protocol.Lingering(context.claim.id, outcome.noting(note), work.is_certain))
        return bool(work)

    def _report(self, context: InnerContext, outcome: Outcome) -> None:
        claim_id = context.claim.id
        del self._running[claim_id]
        self._link.flush(claim_id)
        outlived = bool(context.steps_under_way)
        if context.background:
            outlived |= context.step_error is not None and bool(context.background.unfinished())
            if context.claim.alone and not context.lingered_for and (work := context.background.unfinished()):
                outcome = outcome.noting(f"Its handler left {work} running, which ends with its executor.")
            context.background.close()
        seconds = context.run_time()
        with self._handing_on:
            successor = self._slots.hand_on()
            successors_context = self._new_context(successor.claim) if successor else None
        successor_id = successor.claim.id if successor else None
        # At once, not with others: the next handler may take the whole process down.
        if outcome.ending is Ending.RETURNED and not (outlived or outcome.note or outcome.sequel):
            self._send(protocol.Returned(claim_id, outcome.result, seconds, successor_id))
        else:
            tracker_event = self._link.take_tracker_event(claim_id)
            self._send(protocol.Ended(claim_id, outcome, seconds, outlived, tracker_event, successor_id))
        context.close()
        if successor and successors_context:
            # Outside the context of the job that has ended, which would be taken to have started what this starts.
            contextvars.Context().run(self._start, successors_context, successor.start_by)
