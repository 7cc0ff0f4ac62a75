"""An attempt while it is with an executor, and the news that comes of it."""

import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from queueops import protocol
from queueops.conf import config
from queueops.rules.failures.endings import Ending, Outcome, withdrawn
from queueops.store.records import SIDE_EFFECT_ACTIONS, Claim, ClaimId, Mark, Output, Report

NEVER = float("inf")


@dataclass(slots=True, eq=False)
class Attempt:
    """An attempt that this worker has claimed and not yet seen end. Times are on the monotonic clock."""

    claim: Claim
    started: float = NEVER  # when it was sent to its executor or, if it is prefetched, got a slot there
    start_by: float = NEVER  # if it is prefetched
    expected_seconds: float = 0  # likewise
    is_under_way: bool = False  # It is prefetched, and has run for so long that its row is to say so.
    times_out_at: float = NEVER
    held_up: bool = False  # past its timeout by the clock, because another job blocks its event loop
    missed_calls: int = 0  # roll calls in a row, of which there is one a second
    abort: Outcome | None = None
    aborted_at: float = NEVER
    interrupted: bool = False  # the abort has been raised inside its handler
    stuck: bool = False  # it has not stopped within the grace
    outcome: Outcome | None = None  # of its handler, while it waits for what that left running
    in_doubt_since: float = NEVER  # from when all that it waits for may be another job's
    blocked_loop: bool = False
    open_steps: set[str] = field(default_factory=set)  # from their first mark until their last is known to be stored
    atomic: bool = False
    blocks_writers: bool = False
    log: str = ""
    progress: dict[str, Any] | None = None

    def note_start(self, now: float) -> None:
        self.started = now
        self.times_out_at = now + (self.claim.timeout or NEVER)

    @property
    def stands_still(self) -> bool:
        """Whether the attempt has missed the roll calls of two whole leases.

        That is counted in calls rather than seconds, so that a worker which was frozen gives nobody up.
        """
        return self.missed_calls > 2 * config().lease

    @property
    def is_worth_waiting_for(self) -> bool:
        """Whether a kill would do harm that another attempt cannot mend, and this one can still end by itself."""
        can_end = not (self.abort or self.held_up or self.stands_still)
        return can_end and (bool(self.open_steps) or not self.claim.repeatable)


class WaitingMark(NamedTuple):
    """A step's mark whose handler waits for the reply."""

    mark: Mark
    executor: int  # its pid
    number: int  # by which the executor knows the reply


@dataclass
class News:
    """What attempts have said since the dispatcher last asked."""

    outputs: dict[ClaimId, Output] = field(default_factory=dict)
    marks: list[WaitingMark] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)
    started: list[ClaimId] = field(default_factory=list)  # prefetched jobs that have got a slot; nothing to store

    def __bool__(self) -> bool:
        return bool(self.outputs or self.marks or self.reports)

    def heard(
        self, attempt: Attempt, message: protocol.MarkStep | protocol.Logged | protocol.Progressed, pid: int
    ) -> None:
        """Take in a message from a handler that is still running, in the process ``pid``."""
        match message:
            case protocol.MarkStep():
                if message.action in SIDE_EFFECT_ACTIONS:
                    attempt.open_steps.add(message.step)
                mark = Mark(
                    claim=attempt.claim,
                    action=message.action,
                    step=message.step,
                    text=message.text,
                    kind=message.kind,
                    has_check=message.has_check,
                )
                if message.call:
                    mark = mark._replace(call=message.call)
                self.marks.append(WaitingMark(mark, pid, message.number))
            case protocol.Logged():
                self.logged(attempt, message.line)
            case protocol.Progressed():
                attempt.progress = message.progress
                self.save_output(attempt)

    def logged(self, attempt: Attempt, line: str) -> None:
        attempt.log += line
        self.save_output(attempt)

    def save_output(self, attempt: Attempt) -> None:
        self.outputs[attempt.claim.id] = Output(attempt.claim, attempt.log, attempt.progress, attempt.is_under_way)

    def never_started(self, attempt: Attempt, why: str) -> None:
        if attempt.claim.prefetched:
            self.cut_off(attempt, withdrawn(why))
        else:
            self.cut_off(attempt, Outcome(Ending.UNSTARTED, note=f"The handler never started. {why}"))

    def cut_off(self, attempt: Attempt, outcome: Outcome) -> None:
        """End an attempt whose handler cannot say how it ended."""
        seconds = max(time.monotonic() - attempt.started, 0)
        self.reports.append(Report(attempt.claim, outcome, seconds, maybe_in_step=bool(attempt.open_steps)))
