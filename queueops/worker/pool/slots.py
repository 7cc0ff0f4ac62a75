"""What a worker's threads need of the place where its jobs run."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import psutil

from queueops.rules.failures.endings import Outcome
from queueops.rules.failures.isolation import Capacity
from queueops.rules.prefetch import Allowance
from queueops.store.attempts.cycle import Cycle
from queueops.store.records import Claim, ClaimId, StepReply
from queueops.worker.pool.attempts import NEVER, News, WaitingMark
from queueops.worker.pool.process import ExecutorProcess


class Vacancy(NamedTuple):
    """What a worker can claim."""

    slots: int = 0
    capacity: Capacity = Capacity()
    allowance: Allowance = Allowance()

    def __bool__(self) -> bool:
        return bool(self.slots or self.allowance.jobs)


class Stock(NamedTuple):
    """The prefetched jobs that wait for a slot."""

    lasts_for: float = 0  # seconds until a slot may be left without work
    is_closed: bool = False  # The next job needs a free slot, so a cycle could not add to them.
    next_deadline: float = NEVER  # at which one goes back


class Roster(NamedTuple):
    """What the worker's registration says about its executors."""

    processes: list[ExecutorProcess]
    start_error: str | None
    broken: bool
    why_not_forked: str | None = None
    others: tuple[psutil.Process, ...] = ()  # whose memory counts too
    replaced: tuple[str, ...] = ()  # a sentence on each stopped executor that is not on record yet


class Slots(Protocol):
    """``Executors``, which explains the methods, or under ``--inline`` the worker's own main thread."""

    # For the dispatcher
    def vacancy(self) -> Vacancy: ...
    def usual_seconds(self, claims: Iterable[Claim]) -> float: ...
    def stock(self) -> Stock: ...
    def note_claim(self, cycle: Cycle) -> None: ...
    def start(self, claims: Iterable[Claim]) -> None: ...
    def collect(self) -> News: ...
    def reply(self, replies: Sequence[tuple[WaitingMark, StepReply]]) -> None: ...
    def sockets(self) -> dict[int, int]: ...

    # For the heartbeat
    def roster(self) -> Roster: ...
    def note_registered(self, roster: Roster) -> bool: ...
    def abort(self, outcomes: Mapping[ClaimId, Outcome]) -> None: ...
    def abort_all(self, outcome: Outcome) -> None: ...

    # For the thread that keeps the deadlines
    def running(self) -> int: ...
    def in_debugger(self) -> bool: ...
    def registration_is_outdated(self) -> bool: ...
    def supervise(self, lease_ends: Mapping[ClaimId, float]) -> bool: ...
    def kill_all(self) -> None: ...
    def close(self) -> None: ...
