"""End the jobs that are still waiting when they expire. A timer finds them, and a claim ends any that it meets."""

from collections.abc import Sequence

from queueops.rules.flow import Flow, GateName
from queueops.rules.pauses import Scope
from queueops.rules.states import WAITING, Reason, State
from queueops.store import db
from queueops.store.jobs import unstarted
from queueops.store.jobs.unstarted import Unstarted
from queueops.store.operator import queues
from queueops.store.records import JobRow
from queueops.store.vendors.base import Vendor

ACTOR = "expiry"
_HELD_BY = {
    GateName.LINE: "an earlier job held its line",
    GateName.RATE: "its rate held it",
    GateName.LIMIT: "max_running held it",
}


def is_expired(job: JobRow, now: int) -> bool:
    return job.expires_at is not None and job.expires_at <= now and job.state in WAITING


def expire(tx: Vendor, jobs: Sequence[JobRow]) -> list[Unstarted]:
    """End these locked jobs as expired.

    A job that has run before may have done part of its work, so it becomes a dead letter for a person to see.
    """
    if not jobs:
        return []
    paused = set(queues.paused().values_list("queue", flat=True))
    endings = []
    for job in jobs:
        state = State.DEAD if job.worker else State.CANCELLED
        endings.append((job, state, f"It expired while {_waiting_for(job, paused, tx.now)}."))
    return unstarted.end(tx, endings, Reason.EXPIRED, ACTOR)


@db.write
def expire_now(tx: Vendor, job_id: int) -> None:
    """Expire a job at once. For tests, which do not wait for a job to expire."""
    expire(tx, list(tx.lock_jobs([job_id], wait=True).values()))


def _waiting_for(job: JobRow, paused: set[str], now: int) -> str:
    expired_at = job.expires_at or now
    if job.queue in paused:
        return f"queue {job.queue} was paused"
    if job.hold and job.hold.gate == GateName.PAUSE:
        scope, _, name = job.hold.key.partition(":")
        return f"the breaker {name} was open" if scope == Scope.BREAKER else f"its {scope} was paused"
    if job.state != State.BLOCKED and job.worker:
        return "it waited for its next attempt"
    if job.run_after >= expired_at:
        return "it was not yet due"
    flow = job.flow or Flow()
    gates = {GateName.LINE: flow.line, GateName.RATE: flow.rate, GateName.LIMIT: flow.limit}
    holding = []
    if job.state == State.BLOCKED:
        holding = [gate for gate in gates if gate == job.gate]
    elif job.changed_at >= expired_at:  # A gate may have let it through after its time, before anybody noticed.
        holding = [gate for gate, has_one in gates.items() if has_one]
    if holding:
        return " or ".join(_HELD_BY[gate] for gate in holding)
    return f"it waited for a worker in queue {job.queue}"
