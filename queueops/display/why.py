"""One sentence that answers: why is this job where it is?"""

from queueops.dashboard.leases import Lease
from queueops.dashboard.rendering import Snapshot
from queueops.display import words
from queueops.models import Event, Job
from queueops.queries import workers as fleet
from queueops.rules.states import Kind, Reason, State
from queueops.store import db, queues

_ENDINGS: dict[str, str] = {
    Reason.ERROR: "raised an error",
    Reason.TIMEOUT: "ran past its timeout",
    Reason.CRASHED: "crashed or lost its lease",
    Reason.INTERRUPTED: "was interrupted",
}


def sentence(job: Job, snapshot: Snapshot, last: Event | None, lease: Lease | None) -> str:
    """``last`` is the event that put the job in its state."""
    ago = words.relative(job.changed_at, snapshot.now)
    by = f" by {last.actor}" if last and last.actor and last.token is None else ""
    note = f": {last.note}" if last and last.token is None and last.note else "."
    if lease:
        return _running(job, lease)
    match job.state:
        case State.COMPLETED if last and last.token is None:
            return f"Marked completed{by} {ago}{note}"
        case State.COMPLETED:
            took = words.duration(words.between(job.started_at or job.changed_at, job.changed_at))
            return f"Completed {ago} in {took}, on attempt {job.attempts} of {job.max_attempts}."
        case State.CANCELLED:
            return f"Cancelled{by or ' on request'} {ago}{note}"
        case State.QUARANTINED:
            return f"Quarantined {ago}: it will not run again until a person has decided what happened."
        case State.DEAD if job.reason == Reason.UNKNOWN_TASK:
            return (
                f"Dead: worker {words.worker_name(job.worker)} has no task of this name. Deploy its code, then requeue."
            )
        case State.DEAD:
            ending = _ENDINGS.get(job.reason, "failed")
            return f"Dead: attempt {job.attempts} of {job.max_attempts} {ending} {ago}. It is safe to requeue."
        case State.SCHEDULED if words.between(snapshot.now, job.run_after) > 0:
            obstacle = _obstacle(job, snapshot)
            return _scheduled(job, snapshot, last) + (f" But for now {obstacle}." if obstacle else "")
    if obstacle := _obstacle(job, snapshot):
        return f"Waiting: {obstacle}."
    if job.state == State.BLOCKED:
        key = (job.limit_key or "").removeprefix(f"{job.task}:")
        return (
            f"Held by the limit on {'this task' if key == job.task else key}: at most {job.limit_size} may run at once."
        )
    return _in_line(job, snapshot)


def _running(job: Job, lease: Lease) -> str:
    doing = f"Attempt {job.attempts} of {job.max_attempts} has run for {words.span(lease.running_for)}"
    asked = " It has been asked to stop." * job.cancel_requested
    return f"{doing} on {words.worker_name(job.worker)}.{asked}"


def _scheduled(job: Job, snapshot: Snapshot, last: Event | None) -> str:
    due = words.relative(job.run_after, snapshot.now)
    if job.reason:
        ending = _ENDINGS.get(job.reason, "failed")
        return f"Retry {job.attempts + 1} of {job.max_attempts} {due}: the last attempt {ending}."
    return (
        f"Snoozed by its handler; it runs again {due}."
        if last and last.kind == Kind.SNOOZED
        else f"Scheduled to run {due}."
    )


def _obstacle(job: Job, snapshot: Snapshot) -> str:
    if pause := queues.paused().filter(queue=job.queue).first():
        return f"queue {job.queue} is paused" + (f" ({pause.reason})" if pause.reason else "")
    return "" if fleet.serving(snapshot.fleet, job.queue) else f"no live worker serves {job.queue}"


def _in_line(job: Job, snapshot: Snapshot) -> str:
    serving = [member.worker for member in fleet.serving(snapshot.fleet, job.queue)]
    slots = sum(worker.slots for worker in serving)
    with db.read():
        busy = db.rows(Job).filter(state=State.RUNNING, worker__in=[worker.id for worker in serving]).count()
    if busy >= slots:
        return f"Waiting for a free slot: the workers that serve {job.queue} have {busy} of {slots} in use."
    return f"Waiting for its turn in {job.queue}; {busy} of {words.counted(slots, 'slot')} in use."
