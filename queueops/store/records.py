"""The values that pass between the store, its vendors and a worker. Tuples, because there is one or more per job."""

from enum import StrEnum, auto
from typing import NamedTuple

from queueops.rules.endings import Outcome
from queueops.rules.options import Limit
from queueops.rules.states import State

ClaimId = tuple[int, int]  # a job's id and a token; the claims of one cycle share their token


class NewJob(NamedTuple):
    """The columns of a job that are given at insert."""

    payload: str  # first, because the jobs of a batch mostly share all the rest
    task: str
    queue: str
    priority: int
    key: str | None
    backend: str | None
    max_attempts: int
    provisional: bool
    on_crash: str
    backoff_base: float
    backoff_max: float
    timeout: float | None
    limit_key: str | None
    limit_size: int | None
    state: str
    due: int | None  # microseconds; None for `delay` microseconds from now
    delay: int


class Candidate(NamedTuple):
    """The columns of a ready job that a claim reads."""

    id: int
    task: str
    queue: str
    payload: str
    key: str | None
    nonce: int
    backend: str | None
    attempts: int
    crashes: int
    run_after: int
    enqueued_at: int
    provisional: bool
    limit_key: str | None
    limit_size: int | None
    on_crash: str
    backoff_base: float
    backoff_max: float
    timeout: float | None

    @property
    def limit(self) -> Limit | None:
        return Limit(self.limit_key, self.limit_size or 1) if self.limit_key else None


class Survey(NamedTuple):
    """What a worker needs to know before it claims."""

    registered: bool
    queues: list[str]  # with ready jobs, and not paused
    next_due: int | None  # of the earliest scheduled job


class Claim(NamedTuple):
    """One attempt at one job. Only a write that shows its token, in time, is accepted."""

    job_id: int
    token: int
    worker: str
    task: str
    queue: str
    payload: str
    key: str
    backend: str | None
    attempt: int
    crashes: int
    timeout: float | None
    limit: Limit | None
    waited: float

    @property
    def id(self) -> ClaimId:
        return self[:2]


class Report(NamedTuple):
    """An attempt that has ended."""

    claim: Claim
    outcome: Outcome
    seconds: float = 0
    used_steps: bool = False


class Settled(NamedTuple):
    report: Report
    state: State | None  # None: the lease was lost, and the outcome was kept only as evidence


class Permit(StrEnum):
    OK = auto()
    DONE_BEFORE = auto()
    CANCELLED = auto()
    LOST = auto()


class StepReply(NamedTuple):
    """What the store says to a step's mark."""

    reply: Permit
    result: str | None = None
