"""The words for where a job is, why it is there, and what happened to it."""

from enum import StrEnum, auto


class State(StrEnum):
    SCHEDULED = auto()
    SUSPENDED = auto()  # in a workflow's wait, or until its batch has ended
    READY = auto()
    BLOCKED = auto()
    RUNNING = auto()
    COMPLETED = auto()
    CANCELLED = auto()
    DEAD = auto()
    QUARANTINED = auto()


WAITING = (State.SCHEDULED, State.SUSPENDED, State.READY, State.BLOCKED)
STOPPED = (State.DEAD, State.QUARANTINED)
FINISHED = (State.COMPLETED, State.CANCELLED)


class Reason(StrEnum):
    ERROR = auto()
    TIMEOUT = auto()
    CRASHED = auto()
    INTERRUPTED = auto()
    UNKNOWN_TASK = auto()
    PERMANENT = auto()
    UNCERTAIN = auto()
    BAD_RESULT = auto()
    RESTORED = auto()
    DISCARDED = auto()
    EXPIRED = auto()
    BATCH_FAILED = auto()
    PREFETCHED = auto()  # of a running job: it was claimed before a slot was free, and may not have started yet


class Kind(StrEnum):
    """What an event records. ``Event.state`` says where it left the job."""

    ENQUEUED = auto()
    CLAIMED = auto()
    COMPLETED = auto()
    FAILED = auto()  # and will be retried
    SNOOZED = auto()
    YIELDED = auto()  # its slot, between two chunks
    SUSPENDED = auto()  # until the wait that the step names is over
    GIVEN_BACK = auto()  # the attempt ended through no fault of the job's, and does not count
    DEAD = auto()
    QUARANTINED = auto()
    CANCELLED = auto()
    RECOVERED = auto()
    REQUEUED = auto()
    EXPEDITED = auto()  # an operator ran a scheduled job now
    RESUMED = auto()  # after a pause, which need not have taken effect
    RESTORED = auto()
    # The kinds below leave the state as it was.
    MERGED = auto()  # a later enqueue of its unique value gave it newer arguments
    CANCEL_REQUESTED = auto()
    PAUSE_REQUESTED = auto()
    ADVANCED = auto()  # by a chunk, after which its attempts count afresh
    LATE_OUTCOME = auto()
    STEP_STARTED = auto()
    STEP_FINISHED = auto()
    STEP_FAILED = auto()  # with an exception from retry_on: it did not happen
    STEP_ANSWERED = auto()  # an operator said whether it happened
    STEP_CHECKED = auto()  # the detail is what its check found: happened, not_happened or unknown
    CHECKPOINT = auto()
    BATCH_STORED = auto()  # by a gather or a run; the detail is the batch's id
    VALUE_SENT = auto()
    WAIT_ENDED = auto()  # the detail is "failed" if the call raises
    HOOK_ENQUEUED = auto()  # its on_failure or on_cancel task; the detail is that job's id
    HOOK_OF = auto()  # this job is the hook of another job; the detail is that job's id
