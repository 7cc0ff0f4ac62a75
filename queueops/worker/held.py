"""What a coordinator remembers about each claim and each executor."""

import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from queueops.rules.endings import Ending, Outcome
from queueops.store.output import Output
from queueops.store.records import Claim, ClaimId, Report
from queueops.worker.process import ExecutorProcess

NEVER = float("inf")

_MINIMAL_AFTER = 3  # refusals by the database, after which only the bare outcome is offered
_GIVE_UP_AFTER = 8  # and after which the lease is left to run out


@dataclass(slots=True, eq=False)
class Attempt:
    """Held from the claim until its outcome is stored. Times are on the monotonic clock."""

    claim: Claim
    lease_until: float
    started: float = NEVER
    abort: Outcome | None = None
    aborted_at: float = NEVER
    outcome: Outcome | None = None
    seconds: float = 0
    used_steps: bool = False
    atomic: bool = False
    blocks_writers: bool = False
    log: str = ""
    progress: dict[str, Any] | None = None
    output_changed: bool = False
    alone: bool = False  # it was in a batch that failed
    refusals: int = 0
    retry_at: float = 0

    @property
    def renewable(self) -> bool:
        return self.refusals < _GIVE_UP_AFTER

    def output(self) -> Output:
        return Output(self.claim, self.log, self.progress) if self.refusals < 2 else Output(self.claim, "", None)

    def report(self) -> Report:
        outcome = self.outcome
        assert outcome is not None
        if self.refusals >= _MINIMAL_AFTER and outcome.result != "null":
            ending = Ending.BAD_RESULT if outcome.ending is Ending.RETURNED else outcome.ending
            note = f"The database refused to store the details of this outcome ({outcome.ending})."
            outcome = Outcome(ending, note=note, snooze=outcome.snooze)
        return Report(self.claim, outcome, self.seconds, self.used_steps)


@dataclass(eq=False)
class Host:
    """An executor and the attempts in it."""

    child: ExecutorProcess
    solo: bool  # for one job that is suspected of killing its process
    ready: bool = False
    listed: bool = False  # in the registration, so that others can tell when it is gone
    has_worked: bool = False
    retired: bool = False
    kill_at: float = NEVER
    killed: bool = False
    running: dict[ClaimId, Attempt] = field(default_factory=dict)
    unsent: list[Attempt] = field(default_factory=list)

    def quit(self) -> None:
        """Ask an idle executor to exit, and give it a moment to."""
        if self.kill_at > time.monotonic() + 2:
            self.retired, self.kill_at = True, time.monotonic() + 2
            self.child.send("quit")

    def kill(self) -> None:
        self.retired = self.killed = True
        self.child.kill()


class Mark(NamedTuple):
    """A step's mark that a handler is waiting for."""

    host: Host
    attempt: Attempt
    number: int
    what: str
    details: tuple[Any, ...]
