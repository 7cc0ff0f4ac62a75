"""One sentence that answers: why is this job where it is?"""

from typing import assert_never

from django.conf import settings

from queueops.conf import config
from queueops.display import batches, flow, flow_values, pauses, words
from queueops.display.jobs import history, iterations
from queueops.display.jobs.shown import ShownJob
from queueops.exceptions import ArgumentsDoNotFit, Discard, GiveUp, Retry, StepError
from queueops.queries.clock import seconds_between
from queueops.queries.jobs.why import (
    AtLimit,
    AtRate,
    FirstInLine,
    Gate,
    Halted,
    InLine,
    KeptFromSuspect,
    KeysPending,
    Obstacle,
    Paused,
    Resumed,
    RunsAlone,
    Unserved,
    WaitingItsTurn,
    Why,
)
from queueops.rules.failures.isolation import Precaution
from queueops.rules.states import WAITING, Kind, Reason, State
from queueops.store.operator.orders import DISCARD

KEPT_APART = "each has lost a worker, and one of them may be the cause, so they do not share one again"
_PREFETCHED_AT_MOST = 2  # seconds, within which a healthy worker gives the job back or says that it runs
_ENDINGS: dict[str, str] = {
    Reason.ERROR: "raised an error",
    Reason.TIMEOUT: "ran past its timeout",
    Reason.CRASHED: "crashed or lost its lease",
    Reason.INTERRUPTED: "was interrupted",
}


def sentence(why: Why) -> str:
    line = f"It is also {_uncapitalized(_in_line(why.stalled_line, why))}" if why.stalled_line else ""
    others = flow.holds_others(why.job, why.behind)
    said = " ".join(filter(None, [why.contradiction, _where(why), _pause_to_come(why), line, _expiry(why), others]))
    return ShownJob(why.job).text(said)


def requeue_is_futile(why: Why) -> bool:
    """Whether the job is dead of something that a requeue of it alone would only meet again."""
    batch = why.wait.batch if why.wait else None
    return why.job.state == State.DEAD and bool(why.failure_stands or (batch and batch.failed))


def still_held(why: Why) -> str:
    """What keeps a due job from starting, if that is more than its turn for a worker."""
    if not isinstance(why.obstacle, Gate | Paused | Halted | Unserved | KeptFromSuspect):
        return ""
    return f"But it is still {_uncapitalized(_waiting(why.obstacle, why))}"


def _uncapitalized(text: str) -> str:
    return text[:1].lower() + text[1:]


def _in_line(place: InLine, why: Why) -> str:
    position = f"At least {place.ahead:,} places back" if place.capped else flow.ordinal(place.ahead + 1)
    behind = f"behind job {place.head.job.id}, {flow.head_is(place.head, why.now)}"
    return f"{position} in line for {flow.line_value(why.job)}, {behind}."


def _pause_to_come(why: Why) -> str:
    iteration = why.iteration
    if not (iteration and iteration.pause) or why.job.suspended:
        return ""
    return iterations.pause_to_come(iteration, why.now)


def _requeue(why: Why) -> str:
    if why.iteration and not why.iteration.step.finished_at:
        return f"A requeue goes on from its cursor, at {iterations.in_one_line(why.iteration)}."
    return "A requeue runs it again from the start, except for any step that has finished."


def _expiry(why: Why) -> str:
    job = why.job
    if job.state not in WAITING or not job.expires_at:
        return ""
    it = "This job" if why.in_line or isinstance(why.obstacle, KeptFromSuspect) else "It"  # Another was just named.
    if (left := seconds_between(why.now, job.expires_at)) <= 0:
        return f"{it} expired {words.relative(job.expires_at, why.now)}, and will not start."
    wait = why.obstacle.turn.seconds if isinstance(why.obstacle, AtRate) else seconds_between(why.now, job.run_after)
    return f"{it} expires {words.relative(job.expires_at, why.now)}{', which is before then' * (left < wait)}."


def _where(why: Why) -> str:
    job = why.job
    if why.not_yet_due:
        stalled = isinstance(why.obstacle, Paused | Halted | Unserved) and _stalled(why.obstacle, why)
        return _scheduled(why) + (f" But for now {stalled}." if stalled else "")
    if why.obstacle:
        return f"{_waiting(why.obstacle, why)} {_yielded(why)}".strip()
    if job.state == State.RUNNING:
        if job.started_at is None:
            return f"Attempt {_attempt(why)} waits for its executor to start on {words.worker_name(job.worker)}."
        if job.reason == Reason.PREFETCHED:
            return _prefetched(why)
        running_for = words.span(seconds_between(job.changed_at, why.now))
        doing = f"Attempt {_attempt(why)} has run for {running_for}"
        return f"{doing} on {words.worker_name(job.worker)}." + " It has been asked to stop." * job.cancel_requested
    return _ended(why)


def _yielded(why: Why) -> str:
    event = why.last_change
    if not (event and event.kind == Kind.YIELDED):
        return ""
    return f"It yielded its slot {words.ago(event.at, why.now)}, and goes on from its cursor. {event.note}"


def _prefetched(why: Why) -> str:
    job = why.job
    worker = words.worker_name(job.worker)
    if seconds_between(job.changed_at, why.now) < _PREFETCHED_AT_MOST:
        return f"Prefetched by {worker}: it has just started, or starts when a slot is free."
    return f"Prefetched {words.ago(job.changed_at, why.now)} by {worker}, which has not said whether it has started."


def _attempt(why: Why, ahead: int = 0) -> str:
    return history.attempt_of(why.job.attempts + ahead, why.job, why.numbering.earlier)


def _ended(why: Why) -> str:
    job, ago = why.job, words.ago(why.job.changed_at, why.now)
    if why.last_change and why.last_change.reason == Reason.EXPIRED:
        return _expired(why, why.last_change.note)
    manual = why.last_change if why.last_change and why.last_change.token is None else None
    by = f" by {manual.actor}" if manual and manual.actor else ""
    note = f": {manual.note}" if manual and manual.note else "."
    match job.state:
        case State.COMPLETED if manual:
            return f"Marked completed{by} {ago}{note}"
        case State.COMPLETED:
            if job.awaits is not None or why.iteration:  # Its last start was only when it last resumed.
                whole = words.duration(seconds_between(job.enqueued_at, job.changed_at))
                return f"Completed {ago}, {whole} after it was enqueued, on attempt {_attempt(why)}."
            took = words.duration(seconds_between(job.started_at or job.changed_at, job.changed_at))
            blocked = " It has blocked the event loop: see its timeline." * (job.precaution == Precaution.BLOCKED_LOOP)
            return f"Completed {ago} in {took}, on attempt {_attempt(why)}.{blocked}"
        case State.CANCELLED if job.reason == Reason.DISCARDED:
            ending = "raised an error" if _raised(why) else _ENDINGS[Reason.TIMEOUT]
            if _raised(why) == _path_of(Discard):
                return f"Discarded {ago}: attempt {_attempt(why)} raised Discard. That is no failure."
            return f"Discarded {ago}: attempt {_attempt(why)} {ending}, which its task expects. That is no failure."
        case State.CANCELLED if manual and manual.detail == DISCARD:
            return f"Discarded{by} {ago}{note}"
        case State.CANCELLED:
            return f"Cancelled{by or ' on request'} {ago}{note}"
        case State.QUARANTINED:
            return f"Quarantined {ago}: it will not run again until a person has decided what happened."
    return _dead(why, ago, outside_attempt=bool(manual))


def _dead(why: Why, ago: str, *, outside_attempt: bool) -> str:
    job = why.job
    if why.left_behind_by:
        return f"Dead {ago}. {batches.left_behind(why.left_behind_by)}"
    if why.failure_stands:
        stands = "A later step has started since, so that failure stands, and a requeue would end the same way."
        return f"Dead {ago}, of the failure of “{why.failure_stands}”. {stands}"
    if why.wait:
        return batches.died_of(job, why.wait, why.now)
    if job.reason == Reason.UNKNOWN_TASK:
        lacking = f"worker {words.worker_name(job.worker)} has no task of this name"
        return f"Dead: {lacking}, and the job no longer waits for a deploy. Deploy its code, then requeue."
    if outside_attempt and job.reason == Reason.ERROR:  # Only a failed _by function gives this.
        failed = f"its limit, line or rate could not be worked out {ago}, so it was not started"
        return f"Dead: {failed}. Mend the task, then requeue."
    if _raised(why) == _path_of(ArgumentsDoNotFit):
        return "Dead: its arguments do not fit the typed task, so it was not called. Mend the task, then requeue."
    if _raised(why) == _path_of(StepError) and why.iteration and why.iteration.cursor.done:
        return f"Dead: a step was refused {ago}. Mend the task as the error says. {_requeue(why)}"
    if _raised(why) == _path_of(StepError):
        return f"Dead: a step was refused {ago}, and has not run. Mend the task as the error says, then requeue."
    if _raised(why) == _path_of(GiveUp):
        return f"Dead: attempt {_attempt(why)} raised GiveUp {ago}. {_requeue(why)}"
    ending = _ENDINGS.get(job.reason, "failed")
    early = job.reason in (Reason.ERROR, Reason.TIMEOUT) and job.attempts < job.max_attempts
    because = ", which its task does not retry" * early
    return f"Dead: attempt {_attempt(why)} {ending} {ago}{because}. {_requeue(why)}"


def _expired(why: Why, note: str) -> str:
    """The note says what the job was waiting for."""
    ago = words.ago(why.job.changed_at, why.now)
    if why.job.state == State.CANCELLED:
        return f"Cancelled {ago}, and never started. {note}"
    return f"Dead {ago}, after an earlier attempt. {note} A requeue runs it with no expiry."


def _raised(why: Why) -> str | None:
    """The dotted path of the exception that put the job in its state."""
    return why.last_change.exception if why.last_change else None


def _path_of(kind: type[Exception]) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _scheduled(why: Why) -> str:
    if other := why.deadlocked_with:
        return f"Deadlocked: this job and job {other} each wait for a job in the other's line. Cancel one of the two."
    if why.job.suspended and why.iteration and why.job.awaits == why.iteration.step.name:
        return iterations.paused(why.iteration, why.now)
    if why.job.suspended:
        return batches.waits_for(why.wait, why.now) if why.wait else "Suspended."
    job, due = why.job, words.relative(why.job.run_after, why.now)
    if job.reason == Reason.UNCERTAIN:
        left_open = "the last attempt left a step open, and this one first checks whether it happened"
        return f"Attempt {_attempt(why, ahead=1)} is due {due}: {left_open}."
    if job.reason == Reason.UNKNOWN_TASK:
        lacking = f"Worker {words.worker_name(job.worker)} has no task of this name"
        if settings.DEBUG:
            lacking += ". If the task is new, restart the worker, or run it with --reload."
        else:
            lacking += ", as happens during a deploy. If none is under way, restart that worker."
        grace = f"{words.span(config().unknown_task_grace)} (UNKNOWN_TASK_GRACE)"
        return f"{lacking} It is offered again {due}, using no attempt, and waits for {grace} in all."
    if why.last_change and why.last_change.kind == Kind.GIVEN_BACK:
        return f"It is offered again {due}, using no attempt. {why.last_change.note}"
    if job.reason:
        ending = "asked for it" if _raised(why) == _path_of(Retry) else _ENDINGS.get(job.reason, "failed")
        return f"Attempt {_attempt(why, ahead=1)} is due {due}: the last attempt {ending}."
    if why.last_change and why.last_change.kind == Kind.SNOOZED:
        return f"Snoozed by its handler; it runs again {due}."
    if most := flow.debounce_max(job):
        if seconds_between(job.enqueued_at, job.run_after) >= most - 0.001:
            return f"Debounced: it runs {due}. No enqueue can put that off, because of debounce_max."
        return f"Debounced: it runs {due}, unless another enqueue puts that off."
    return f"Scheduled to run {due}."


def _waiting(obstacle: Obstacle, why: Why) -> str:
    queue = why.job.queue
    match obstacle:
        case Paused() | Halted() | Unserved():
            return f"Waiting: {_stalled(obstacle, why)}."
        case Resumed():
            return "No longer paused, and about to be let through."
        case AtLimit(key=key, size=size):
            on = "this task" if key == why.job.task else key
            if (value := flow_values.of_limit(why.job)) is not None:
                on = flow_values.short(value, why.job)
            return f"Held by the limit on {on}: at most {size} may run at once."
        case InLine():
            return _in_line(obstacle, why)
        case FirstInLine():
            return f"First in line for {flow.line_value(why.job)}, and about to be let through."
        case AtRate(rate=rate, turn=turn):
            when = f"{'over' if turn.capped else 'about'} {words.span(max(turn.seconds, 1))}"
            return f"Held by the rate {flow.rate_name(rate, why.job)}, {flow.speed(rate)}; starts in {when}."
        case KeysPending():
            return "Held until a worker has worked out its ordered_by or rate_by, which normally takes a second."
        case RunsAlone(why=because, none_can_start=True):
            return f"Waiting for an executor of its own, because {because}. No worker can start one: see Workers."
        case RunsAlone(why=because):
            return f"Waiting for an executor of its own, because {because}. Each worker has only a few."
        case KeptFromSuspect(job_id=job_id):
            return f"Waiting for job {job_id} to end: {KEPT_APART}."
        case WaitingItsTurn(busy=busy, slots=slots):
            if busy >= slots:
                return f"Waiting for a free slot: the workers that serve {queue} have {busy} of {slots} in use."
            return f"Waiting for its turn in {queue}; {busy} of {words.counted(slots, 'slot')} in use."
    assert_never(obstacle)


def _stalled(obstacle: Paused | Halted | Unserved, why: Why) -> str:
    queue = why.job.queue
    if isinstance(obstacle, Halted):
        return pauses.clause(obstacle.holder, why.now)
    if isinstance(obstacle, Unserved):
        return f"no live worker serves {queue}"
    return f"queue {queue} is paused" + (f" ({obstacle.pause.reason})" if obstacle.pause.reason else "")
