"""Where a job goes when an attempt ends. The worker and recovery both decide here."""

import random
from enum import StrEnum, auto
from typing import NamedTuple

from queueops.rules.failures.causes import Signature
from queueops.rules.failures.isolation import ALONE, PROVEN, SUSPECT_AFTER, Precaution, after_crash
from queueops.rules.failures.raised import Raised
from queueops.rules.foreign import Sequel
from queueops.rules.options import Policy
from queueops.rules.states import Reason, State


class Ending(StrEnum):
    RETURNED = auto()
    ERROR = auto()
    HOPELESS = auto()  # an error that is not to be retried
    DISCARDED = auto()  # an error that was expected
    SNOOZED = auto()
    PERMANENT = auto()
    UNCERTAIN = auto()
    BAD_RESULT = auto()
    UNKNOWN_TASK = auto()
    TIMEOUT = auto()
    CRASHED = auto()
    INTERRUPTED = auto()  # stopped because its lease is lost, or about to be
    SHUTDOWN = auto()  # stopped because its worker was told to stop
    BYSTANDER = auto()  # killed along with a job that would not stop
    UNSTARTED = auto()  # its handler is known never to have been called
    WITHDRAWN = auto()  # it was prefetched, and is known never to have started
    MAYBE_UNSTARTED = auto()  # it was prefetched by a worker that has been lost
    NO_CONNECTION = auto()  # queueops itself could not reach the database, at a point from which the job can restart
    CANCELLED = auto()


_STOPPED_BY_US = (Ending.SHUTDOWN, Ending.BYSTANDER, Ending.MAYBE_UNSTARTED)
_HELD_UP_BY_US = (Ending.UNSTARTED, Ending.WITHDRAWN, Ending.NO_CONNECTION)
CUT_OFF = (Ending.TIMEOUT, Ending.CRASHED, Ending.INTERRUPTED, *_STOPPED_BY_US)
NO_FAILURE = (*_STOPPED_BY_US, *_HELD_UP_BY_US, Ending.UNKNOWN_TASK)  # if the job then waits for another attempt
_NOT_ITS_DOING = (*NO_FAILURE, Ending.INTERRUPTED)
# After these endings, the next attempt can run an open step's check to learn whether the step happened.
_THEN_CHECKED = (*CUT_OFF, *NO_FAILURE, Ending.UNCERTAIN, Ending.ERROR)
_REASONS = {Ending.HOPELESS: Reason.ERROR, **dict.fromkeys((*_STOPPED_BY_US, *_HELD_UP_BY_US), Reason.INTERRUPTED)}


class Outcome(NamedTuple):
    """What became of one attempt."""

    ending: Ending
    result: str | None = None  # JSON
    note: str = ""  # one line
    error: str = ""  # the traceback
    signature: Signature | None = None
    snooze: float = 0
    raised: str = ""  # the dotted path of the exception's class
    grace: float = 0  # seconds for which a task that is unknown here may be waited for
    precaution: Precaution | None = None  # what this attempt has shown to be needed
    retry_after: float | None = None  # seconds, in place of the backoff
    step: str | None = None  # the wait in which it suspends or, if it has failed, whose exception it did not catch
    renews_attempts: bool = False  # whether the attempt got past a wait without suspending, and then failed
    sequel: Sequel | None = None
    failure: Raised | None = None  # the error that says what went wrong, which may be the cause of the one raised
    yielded_in: str | None = None  # the iteration in which the job has given up its slot, by a snooze

    def noting(self, more: str) -> "Outcome":
        return self._replace(note=f"{self.note} {more}".strip())


LEASE_LOST = Outcome(Ending.INTERRUPTED, note="Stopped because its lease was lost.")
SHUTDOWN = Outcome(Ending.SHUTDOWN, note="Stopped because its worker is shutting down.")
CANCELLED = Outcome(Ending.CANCELLED, note="Stopped because it was cancelled.")


def withdrawn(why: str) -> Outcome:
    return Outcome(Ending.WITHDRAWN, note=f"It was prefetched, and never started. {why}")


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
    precaution: str | None = None
    unknown_task_delay: float | None = None  # until the next try, while a deploy may yet bring the task
    can_check: bool = False  # every open step has a check, which has not yet been in doubt


class Decision(NamedTuple):
    state: State
    reason: Reason | None
    attempts: int
    crashes: int
    delay: float = 0
    precaution: str | None = None


def decide(outcome: Outcome, job: Facts) -> Decision:
    """Where the job goes next. The first rule that applies decides, so their order matters."""
    ending = outcome.ending
    if outcome.renews_attempts:
        job = job._replace(attempts=1)
    if outcome.sequel and outcome.sequel.resend:
        job = job._replace(max_attempts=outcome.sequel.resend.max_attempts)
    if ending == Ending.RETURNED and not job.step_open:
        # Every job that succeeds comes here, and keywords would cost time. The zeros are `crashes` and `delay`.
        return Decision(State.COMPLETED, None, job.attempts, 0, 0, outcome.precaution or job.precaution)

    if ending == Ending.CRASHED:
        crashes = job.crashes + 1
    elif ending in _NOT_ITS_DOING:
        crashes = job.crashes
    else:
        crashes = 0
    precaution = _precaution(outcome, job, crashes)
    is_free = _uses_no_attempt(ending, job)
    can_start_again = is_free or job.attempts < job.max_attempts

    def to(state: State, reason: Reason | None = None, delay: float = 0, *, give_back: bool = False) -> Decision:
        attempts = job.attempts - 1 if give_back else job.attempts
        return Decision(state, reason, attempts, crashes, delay, precaution)

    on_timeout = job.policy.on_timeout if ending == Ending.TIMEOUT else None
    if ending in CUT_OFF and job.policy.on_crash == "quarantine" and on_timeout != "fail":
        return to(State.QUARANTINED, Reason.UNCERTAIN)
    if job.can_check and ending in _THEN_CHECKED and can_start_again and not job.cancel_requested:
        # Never at once: what the step has asked for may still be on its way through the outside system.
        delay = backoff(job.attempts, job.policy, random.random())
        return to(State.SCHEDULED, Reason.UNCERTAIN, delay, give_back=is_free)
    if job.step_open or ending == Ending.UNCERTAIN:
        return to(State.QUARANTINED, Reason.UNCERTAIN)
    if ending == Ending.BAD_RESULT:
        return to(State.QUARANTINED, Reason.BAD_RESULT)
    if job.cancel_requested or ending == Ending.CANCELLED:
        return to(State.CANCELLED)
    if ending == Ending.SNOOZED and outcome.step is not None:
        # Each stretch of a workflow, from one wait to the next, has all the attempts.
        return to(State.SUSPENDED)._replace(attempts=0)
    if ending == Ending.SNOOZED:
        return to(State.SCHEDULED, None, outcome.snooze, give_back=True)
    if ending == Ending.PERMANENT:
        return to(State.QUARANTINED, Reason.PERMANENT)
    if ending == Ending.DISCARDED or on_timeout == "discard":
        return to(State.CANCELLED, Reason.DISCARDED)
    if ending == Ending.WITHDRAWN:
        return to(State.READY, give_back=True)
    reason = _REASONS.get(ending) or Reason(ending)
    if ending == Ending.NO_CONNECTION:
        # The delay lets the jobs behind it pass, which may need no connection.
        return to(State.SCHEDULED, reason, random.uniform(0.5, 1), give_back=True)
    if ending == Ending.UNKNOWN_TASK and job.unknown_task_delay is not None:
        return to(State.SCHEDULED, reason, job.unknown_task_delay, give_back=True)
    if is_free:
        return to(State.READY, reason, give_back=True)
    if ending in (Ending.UNKNOWN_TASK, Ending.HOPELESS) or on_timeout or job.attempts >= job.max_attempts:
        return to(State.DEAD, reason)
    if ending == Ending.INTERRUPTED or (ending == Ending.CRASHED and crashes < SUSPECT_AFTER):
        return to(State.READY, reason)
    if outcome.retry_after is not None:
        return to(State.SCHEDULED, reason, outcome.retry_after)
    return to(State.SCHEDULED, reason, backoff(job.attempts, job.policy, random.random()))


def _uses_no_attempt(ending: Ending, job: Facts) -> bool:
    if ending in _STOPPED_BY_US:
        return job.max_attempts > 1  # Its handler may have done some of its work, and may start only once.
    if ending == Ending.UNKNOWN_TASK:
        return job.unknown_task_delay is not None
    return ending in _HELD_UP_BY_US


def _precaution(outcome: Outcome, job: Facts, crashes: int) -> str | None:
    """The precaution under which the job's next attempt runs."""
    if outcome.ending == Ending.CRASHED:
        # A job with one attempt left cannot afford to meet the culprit again.
        suspect = crashes >= SUSPECT_AFTER or job.attempts + 1 == job.max_attempts
        return after_crash(job.precaution, with_worker=outcome.precaution == Precaution.WORKER_DIED, suspect=suspect)
    if outcome.ending == Ending.MAYBE_UNSTARTED:
        # It is no suspect. But it may be the culprit, and must not meet the suspects in their last attempts.
        return Precaution.WORKER_DIED
    if outcome.precaution:
        return outcome.precaution
    if outcome.ending == Ending.BYSTANDER and job.precaution not in ALONE:
        return Precaution.BYSTANDER
    if outcome.ending in _NOT_ITS_DOING or job.precaution in PROVEN:
        return job.precaution
    return None


def unknown_task_delay(waited: float) -> float:
    """Seconds until the next try. Few at first, because the next worker to claim the job may have the new code."""
    delay = min(max(waited / 4, 1), 30)
    return delay * (1 - random.random() / 5)


def backoff(attempt: int, policy: Policy, jitter: float) -> float:
    """Seconds until a retry, which double with each attempt up to the cap.

    ``jitter`` (0..1) takes off up to a fifth, so that jobs that failed together spread out.
    """
    doublings = min(attempt - 1, 64)
    delay = min(policy.backoff_base * 2.0**doublings, policy.backoff_max)
    return delay * (1 - jitter / 5)
