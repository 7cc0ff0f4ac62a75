"""The kinds of problem, each with the facts about it."""

import hashlib
from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar

from queueops.models import Audit, Pause
from queueops.queries.activity import Activity
from queueops.queries.causes import CauseGroup
from queueops.queries.lines import Stalled
from queueops.queries.schedules import Trouble
from queueops.queries.workers import JudgedWorker


@dataclass(frozen=True, kw_only=True)
class _Problem:
    kind: ClassVar[str]  # Programs read it, so it never changes.
    wavers: ClassVar[bool] = False  # It is a measure over a threshold, and can come and go by itself.
    clears: ClassVar[bool] = True  # It can be mended, unlike something that has happened and merely grows old.

    subject: str = ""  # tells it from others of its kind
    since: datetime | None = None
    latest: datetime | None = None  # when it last grew, if that is worth another alert

    @property
    def key(self) -> str:
        """The same for as long as the problem lasts."""
        return self.key_of(self.subject)

    @classmethod
    def key_of(cls, subject: str) -> str:
        return hashlib.sha256(f"{cls.kind}:{subject}".encode()).hexdigest()[:16]


@dataclass(frozen=True)
class CopiedDatabase(_Problem):
    """Workers refuse it until a person says whether it was restored or moved."""

    kind = "copied_database"


@dataclass(frozen=True)
class UnservedQueue(_Problem):
    kind = "unserved_queue"
    wavers = True
    queue: Activity


@dataclass(frozen=True)
class LongWait(_Problem):
    """Workers serve the queue, but a due job has waited for longer than ``MAX_WAIT``."""

    kind = "long_wait"
    wavers = True
    queue: Activity


@dataclass(frozen=True)
class QuarantinedJobs(_Problem):
    kind = "quarantine"
    count: int
    capped: bool
    latest_task: str


@dataclass(frozen=True)
class StalledLines(_Problem):
    """Lines whose head is dead or quarantined, with jobs behind it. They are one problem, however many they are."""

    kind = "stalled_lines"
    lines: Stalled


@dataclass(frozen=True)
class DelayedLines(_Problem):
    """Lines whose head is scheduled further ahead than ``MAX_WAIT``, with due jobs behind it."""

    kind = "delayed_lines"
    wavers = True
    lines: Stalled


@dataclass(frozen=True)
class ExpiredJobs(_Problem):
    """Jobs that have lately expired before their first start."""

    kind = "expired_jobs"
    wavers = True
    count: int
    capped: bool
    tasks: list[str]  # The one with the most comes first.


@dataclass(frozen=True)
class WrongAnswer(_Problem):
    """A worker's late outcome has contradicted a person's answer, after the job had gone on."""

    kind = "wrong_answer"
    clears = False
    entry: Audit


@dataclass(frozen=True)
class ExpiredLeases(_Problem):
    kind = "expired_leases"
    wavers = True
    count: int


@dataclass(frozen=True)
class TroubledWorker(_Problem):
    kind = "troubled_worker"
    worker: JudgedWorker


@dataclass(frozen=True)
class LostWorkers(_Problem):
    kind = "lost_workers"
    clears = False
    last: Audit
    count: int
    capped: bool


@dataclass(frozen=True)
class DeadlyCause(_Problem):
    """A cause of failure that has lately made a dead letter, for the first time or again."""

    kind = "dead_cause"
    clears = False
    group: CauseGroup
    is_new: bool


@dataclass(frozen=True)
class NewRetryCause(_Problem):
    kind = "retry_cause"
    group: CauseGroup


@dataclass(frozen=True)
class HighFailureRate(_Problem):
    """Of the task that is its subject."""

    kind = "failure_rate"
    wavers = True
    failed: int
    attempts: int


@dataclass(frozen=True)
class LongRetries(_Problem):
    kind = "long_retries"
    wavers = True
    count: int
    capped: bool
    oldest_task: str


@dataclass(frozen=True)
class DeadLetters(_Problem):
    kind = "dead_letters"
    count: int
    capped: bool
    includes_recent_causes: bool  # which are problems of their own


@dataclass(frozen=True)
class MissedSchedules(_Problem):
    kind = "missed_schedules"
    schedules: Trouble


@dataclass(frozen=True)
class RefusedTicks(_Problem):
    """Schedules whose last tick made no job, although it should have."""

    kind = "refused_ticks"
    schedules: Trouble


@dataclass(frozen=True)
class FailingChannel(_Problem):
    kind = "failing_channel"
    wavers = True
    name: str
    error: str
    waiting: int  # messages


@dataclass(frozen=True)
class PausedQueue(_Problem):
    kind = "paused_queue"
    pause: Pause


Problem = (
    CopiedDatabase
    | UnservedQueue
    | LongWait
    | QuarantinedJobs
    | StalledLines
    | DelayedLines
    | ExpiredJobs
    | WrongAnswer
    | ExpiredLeases
    | TroubledWorker
    | LostWorkers
    | DeadlyCause
    | NewRetryCause
    | HighFailureRate
    | LongRetries
    | DeadLetters
    | MissedSchedules
    | RefusedTicks
    | FailingChannel
    | PausedQueue
)
