"""What is stored. Read these freely; only ``queueops.store`` writes them."""

from queueops.models.audit import Audit
from queueops.models.history import Cause, Event, Log, Step
from queueops.models.jobs import Job, Key, context_key
from queueops.models.rollups import Rollup
from queueops.models.workers import Lock, Pause, Schedule, Worker
from queueops.rules.states import Kind, Reason, State

__all__ = [
    "Audit",
    "Cause",
    "Event",
    "Job",
    "Key",
    "Kind",
    "Lock",
    "Log",
    "Pause",
    "Reason",
    "Rollup",
    "Schedule",
    "State",
    "Step",
    "Worker",
    "context_key",
]
