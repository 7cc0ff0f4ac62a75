"""Pass the marks, progress and logs of an executor's attempts to its worker."""

import itertools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from queueops import protocol
from queueops.executor import connections
from queueops.store.records import Claim, ClaimId, Mark, StepReply


class WorkerLink:
    """A process that a handler has forked has no way to the worker: its progress is dropped, and its steps refused."""

    def __init__(self, send: Callable[[protocol.Message], None]) -> None:
        self._send = send
        self._pid = os.getpid()
        self._awaiting_reply: dict[int, Future[StepReply]] = {}
        self._numbers = itertools.count()
        self._progress: dict[ClaimId, dict[str, Any]] = {}
        self._tracker_events: dict[ClaimId, str] = {}

    def mark(self, mark: Mark) -> Future[StepReply]:
        number = next(self._numbers)
        reply = self._awaiting_reply[number] = Future()
        call = mark.call if any(mark.call) else None
        self._send(
            protocol.MarkStep(mark.claim.id, number, mark.action, mark.step, mark.text, mark.kind, mark.has_check, call)
        )
        return reply

    def store_marks(self) -> None:
        """Each was stored before its reply came."""

    def replied(self, message: protocol.StepMarked) -> None:
        self._awaiting_reply.pop(message.number).set_result(message.reply)

    def progress(self, claim: Claim, progress: dict[str, Any]) -> None:
        first = claim.id not in self._progress
        self._progress[claim.id] = progress
        if first and os.getpid() == self._pid:  # the last of the next tenth of a second is what gets sent
            timer = threading.Timer(0.1, self.flush, [claim.id])
            timer.daemon = True
            timer.start()

    def flush(self, claim_id: ClaimId) -> None:
        if progress := self._progress.pop(claim_id, None):
            self._send(protocol.Progressed(claim_id, progress))

    def log(self, claim: Claim, line: str) -> None:
        if os.getpid() == self._pid:
            self._send(protocol.Logged(claim.id, line))

    def keep_tracker_event(self, claim_id: ClaimId, tracker_event: str) -> None:
        """It goes to the worker with the outcome, for the error tracker."""
        self._tracker_events[claim_id] = tracker_event

    def take_tracker_event(self, claim_id: ClaimId) -> str | None:
        return self._tracker_events.pop(claim_id, None)

    def in_transaction(self) -> bool:
        return connections.any_in_transaction()

    def obstacle_to_steps(self) -> str | None:
        if os.getpid() != self._pid:
            return "this is a forked process. Put the step around the work that starts it."
        return None
