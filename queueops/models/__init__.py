"""What is stored. Read these freely; only ``queueops.store`` writes them."""

from queueops.models.actions import BulkAction, BulkPart, BulkStatus, LoginTry, Receipt
from queueops.models.audit import Audit
from queueops.models.batches import Batch, Member
from queueops.models.flow import Place, RateUse, UniqueValue
from queueops.models.foreign import JobAlias, JobGroup, StoredMemo
from queueops.models.history import Cause, Event, Log, Step
from queueops.models.jobs import Job, Key
from queueops.models.mail import MailChunk
from queueops.models.origin import Origin
from queueops.models.pauses import Breaker, JobPause
from queueops.models.problems import Acknowledgement, Alert, Watch
from queueops.models.rollups import Rollup, Tally
from queueops.models.schedules import Schedule, StoredSchedule
from queueops.models.timers import Timer
from queueops.models.workers import Lock, Pause, Retention, Worker
from queueops.rules.states import Kind, Reason, State

__all__ = [
    "Acknowledgement",
    "Alert",
    "Audit",
    "Batch",
    "Breaker",
    "BulkAction",
    "BulkPart",
    "BulkStatus",
    "Cause",
    "Event",
    "Job",
    "JobAlias",
    "JobGroup",
    "JobPause",
    "Key",
    "Kind",
    "Lock",
    "Log",
    "LoginTry",
    "MailChunk",
    "Member",
    "Origin",
    "Pause",
    "Place",
    "RateUse",
    "Reason",
    "Receipt",
    "Retention",
    "Rollup",
    "Schedule",
    "State",
    "Step",
    "StoredMemo",
    "StoredSchedule",
    "Tally",
    "Timer",
    "UniqueValue",
    "Watch",
    "Worker",
]
