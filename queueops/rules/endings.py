"""Where a job goes when an attempt ends. The worker and recovery both decide here."""

import random
from enum import StrEnum, auto
from typing import NamedTuple

from queueops.rules.causes import Signature
from queueops.rules.options import Policy
from queueops.rules.states import Reason, State

SUSPECT_AFTER = 2  # crashes in a row after which a job is delayed, and then run in an executor of its own


class Ending(StrEnum):
    RETURNED = auto()
    ERROR = auto()
    SNOOZED = auto()
    PERMANENT = auto()
    UNCERTAIN = auto()
    BAD_RESULT = auto()
    UNKNOWN_TASK = auto()
    TIMEOUT = auto()
    CRASHED = auto()
    INTERRUPTED = auto()
    CANCELLED = auto()


CUT_OFF = (Ending.TIMEOUT, Ending.CRASHED, Ending.INTERRUPTED)


class Outcome(NamedTuple):
    """What became of one attempt."""

    ending: Ending
    result: str | None = None  # JSON
    note: str = ""  # one line
    error: str = ""  # the traceback
    signature: Signature | None = None
    snooze: float = 0
    raised: str = ""  # the dotted path of the exception's class


LEASE_LOST = Outcome(Ending.INTERRUPTED, note="Stopped because its lease was lost.")
CANCELLED = Outcome(Ending.CANCELLED, note="Stopped because it was cancelled.")


def timed_out(timeout: float) -> Outcome:
    return Outcome(Ending.TIMEOUT, note=f"Ran past its timeout of {timeout:g} s.")


class Facts(NamedTuple):
    """What the job's row says as the attempt ends."""

    attempts: int
    max_attempts: int
    crashes: int
    policy: Policy
    cancel_requested: bool = False
    step_open: bool = False


class Decision(NamedTuple):
    state: State
    reason: Reason | None
    attempts: int
    crashes: int
    delay: float = 0


def decide(outcome: Outcome, job: Facts) -> Decision:
    ending = outcome.ending
    if ending == Ending.RETURNED and not job.step_open:
        return Decision(State.COMPLETED, None, job.attempts, 0)
    crashes = {Ending.CRASHED: job.crashes + 1, Ending.INTERRUPTED: job.crashes}.get(ending, 0)

    def to(state: State, reason: Reason | None = None, delay: float = 0) -> Decision:
        return Decision(state, reason, job.attempts, crashes, delay)

    if job.step_open or ending == Ending.UNCERTAIN or (ending in CUT_OFF and job.policy.on_crash == "quarantine"):
        return to(State.QUARANTINED, Reason.UNCERTAIN)
    if ending == Ending.BAD_RESULT:
        return to(State.QUARANTINED, Reason.BAD_RESULT)
    if job.cancel_requested or ending == Ending.CANCELLED:
        return to(State.CANCELLED)
    if ending == Ending.SNOOZED:
        return Decision(State.SCHEDULED, None, job.attempts - 1, crashes, outcome.snooze)
    if ending == Ending.PERMANENT:
        return to(State.QUARANTINED, Reason.PERMANENT)
    reason = Reason(ending)
    if ending == Ending.UNKNOWN_TASK or job.attempts >= job.max_attempts:
        return to(State.DEAD, reason)
    if ending == Ending.INTERRUPTED or (ending == Ending.CRASHED and crashes < SUSPECT_AFTER):
        return to(State.READY, reason)
    return to(State.SCHEDULED, reason, backoff(job.attempts, job.policy, random.random()))


def backoff(attempt: int, policy: Policy, jitter: float) -> float:
    """Double up to the cap, less up to a fifth (``jitter`` is 0..1) so that jobs that failed together spread out."""
    return min(policy.backoff_base * 2.0 ** min(attempt - 1, 64), policy.backoff_max) * (1 - jitter / 5)
