"""The one slot of ``--inline``, between the worker's threads and the main thread that runs the handler."""

import os
import select
import signal
import socket
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from queue import SimpleQueue

from queueops import protocol
from queueops.context.inner import InnerContext
from queueops.development import debugger
from queueops.executor.link import WorkerLink
from queueops.rules.failures.endings import LEASE_LOST, Outcome
from queueops.rules.failures.isolation import Capacity
from queueops.store.attempts.cycle import Cycle
from queueops.store.records import Claim, ClaimId, Permit, Report, StepReply
from queueops.worker.log import logger
from queueops.worker.pool.attempts import NEVER, Attempt, News, WaitingMark
from queueops.worker.pool.slots import Roster, Stock, Vacancy
from queueops.worker.stop import Stop

_INTERRUPT_AFTER = 1.0  # seconds for which an aborted handler may stop by itself


class InlineSlot:
    """It stands in for ``Executors``. Any thread may call its public methods."""

    def __init__(self, stop: Stop) -> None:
        self._stop = stop
        self._lock = threading.RLock()
        self._link = WorkerLink(self._heard)
        self._jobs: SimpleQueue[InnerContext | None] = SimpleQueue()
        # More than one only if the database confirms a claim late.
        self._attempts: dict[ClaimId, tuple[Attempt, InnerContext]] = {}
        self._news = News()
        self._registered = False
        self._bell, self._ringer = socket.socketpair()  # The dispatcher polls it for news.
        for end in (self._bell, self._ringer):
            end.setblocking(False)

    # For the main thread

    def next_job(self) -> InnerContext | None:
        """Wait for one. None: the worker has ended."""
        while context := self._jobs.get():
            with self._lock:
                attempt = self._attempts[context.claim.id][0]
                if not attempt.abort:
                    attempt.started = time.monotonic()
                    return context
                del self._attempts[context.claim.id]
                self._news.never_started(attempt, attempt.abort.note)
        return None

    def report(self, context: InnerContext, outcome: Outcome) -> None:
        self._link.flush(context.claim.id)
        with self._lock:
            attempt, _ = self._attempts.pop(context.claim.id)
            in_step, outlived = bool(attempt.open_steps), bool(context.steps_under_way)
            tracker_event = self._link.take_tracker_event(context.claim.id)
            self._news.reports.append(
                Report(attempt.claim, outcome, context.run_time(), in_step, outlived, tracker_event)
            )
        self._ring()

    def _heard(self, message: protocol.Message) -> None:
        assert isinstance(message, protocol.MarkStep | protocol.Logged | protocol.Progressed)
        with self._lock:
            if running := self._attempts.get(message.claim_id):
                self._news.heard(running[0], message, os.getpid())
            elif isinstance(message, protocol.MarkStep):  # from a thread that has outlived its handler
                self._link.replied(protocol.StepMarked(message.number, StepReply(Permit.LOST)))
        self._ring()

    def _ring(self) -> None:
        with suppress(OSError):  # It is full, and so rings already, or the worker has ended.
            self._ringer.send(b".")

    # For the dispatcher

    def vacancy(self) -> Vacancy:
        return Vacancy(int(not self._attempts), Capacity(is_inline=True))

    def usual_seconds(self, claims: Iterable[Claim]) -> float:
        return NEVER

    def stock(self) -> Stock:
        return Stock()

    def note_claim(self, cycle: Cycle) -> None:
        """Nothing is prefetched here."""

    def start(self, claims: Iterable[Claim]) -> None:
        with self._lock:
            for claim in claims:
                context = InnerContext(claim._replace(timeout=None), self._link)
                self._attempts[claim.id] = Attempt(claim), context
                self._jobs.put(context)

    def collect(self) -> News:
        with self._lock:
            with suppress(OSError):
                self._bell.recv(100_000)
            news, self._news = self._news, News()
            return news

    def reply(self, replies: Sequence[tuple[WaitingMark, StepReply]]) -> None:
        for waiting, reply in replies:
            self._link.replied(protocol.StepMarked(waiting.number, reply))

    def sockets(self) -> dict[int, int]:
        return {self._bell.fileno(): select.POLLIN}

    # For the heartbeat

    def roster(self) -> Roster:
        return Roster([], None, False)

    def note_registered(self, roster: Roster) -> bool:
        new, self._registered = not self._registered, True
        return new

    def abort(self, outcomes: Mapping[ClaimId, Outcome]) -> None:
        with self._lock:
            for claim_id in self._attempts.keys() & outcomes.keys():
                (attempt, context), outcome = self._attempts[claim_id], outcomes[claim_id]
                # An atomic job's lease also ends when it commits.
                if not attempt.abort and not (outcome is LEASE_LOST and context.atomic):
                    attempt.abort, attempt.aborted_at = outcome, time.monotonic()
                    logger.info("Job %s %s: %s", attempt.claim.job_id, attempt.claim.task, outcome.note)
                    with suppress(RuntimeError):  # An async handler has ended this very moment, and its loop with it.
                        context.abort(outcome)

    def abort_all(self, outcome: Outcome) -> None:
        with self._lock:
            self.abort(dict.fromkeys(self._attempts, outcome))

    # For the thread that keeps the deadlines

    def running(self) -> int:
        return len(self._attempts)

    def in_debugger(self) -> bool:
        return bool(self._attempts) and debugger.in_debugger()

    def registration_is_outdated(self) -> bool:
        return False

    def supervise(self, lease_ends: Mapping[ClaimId, float]) -> bool:
        """Nothing can kill the handler, so its abort is raised inside it, but not under a person who is debugging."""
        with self._lock:
            for attempt, _ in self._attempts.values():
                is_due = not attempt.interrupted and time.monotonic() > attempt.aborted_at + _INTERRUPT_AFTER
                if is_due and (self._stop.signals or not self.in_debugger()):
                    attempt.interrupted = True
                    signal.pthread_kill(threading.main_thread().ident or 0, protocol.INTERRUPT)
            return bool(self._news)

    def kill_all(self) -> None:
        """The handler ends only with this process. The next worker recovers its job."""
        if self._attempts:
            with suppress(OSError):
                os.write(2, b"A job will not stop, so the worker exits under it. The next worker recovers it.\n")
            os._exit(1)

    def close(self) -> None:
        self.kill_all()
        self._jobs.put(None)
        self._bell.close()
        self._ringer.close()
