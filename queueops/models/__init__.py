"""What is stored. Read these freely; only ``queueops.store`` writes them."""

from queueops.models.actions import BulkAction, BulkBatch, BulkStatus, LoginTry, Receipt
from queueops.models.audit import Audit
from queueops.models.batches import Batch, Member
from queueops.models.flow import Deadline, Place, RateUse, Recheck, UniqueValue
from queueops.models.history import Cause, Event, Log, Step
from queueops.models.jobs import Job, Key, context_key
from queueops.models.origin import Origin
from queueops.models.problems import Acknowledgement, Alert, Watch
from queueops.models.rollups import Rollup, Tally
from queueops.models.schedules import IntervalSchedule, Schedule, SchedulePause, StoredSchedule
from queueops.models.workers import Lock, Pause, Worker
from queueops.rules.states import Kind, Reason, State

__all__ = [
    "Acknowledgement",
    "Alert",
    "Audit",
    "Batch",
    "BulkAction",
    "BulkBatch",
    "BulkStatus",
    "Cause",
    "Deadline",
    "Event",
    "IntervalSchedule",
    "Job",
    "Key",
    "Kind",
    "Lock",
    "Log",
    "LoginTry",
    "Member",
    "Origin",
    "Pause",
    "Place",
    "RateUse",
    "Reason",
    "Receipt",
    "Recheck",
    "Rollup",
    "Schedule",
    "SchedulePause",
    "State",
    "Step",
    "StoredSchedule",
    "Tally",
    "UniqueValue",
    "Watch",
    "Worker",
    "context_key",
]
