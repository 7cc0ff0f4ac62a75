"""End the jobs that are still waiting when they expire. A chore finds them, and a claim ends any that it meets."""

from collections.abc import Iterator, Sequence

from queueops.models import Deadline
from queueops.rules.flow import LINE_HOLD, Flow
from queueops.rules.states import WAITING, Reason, State
from queueops.store import db, queues, unstarted
from queueops.store.records import JobRow
from queueops.store.unstarted import Unstarted
from queueops.store.vendors.base import Vendor

_AT_ONCE = 500
ACTOR = "expiry"


def is_expired(job: JobRow, now: int) -> bool:
    return job.expires_at is not None and job.expires_at <= now and job.state in WAITING


def expire(tx: Vendor, jobs: Sequence[JobRow]) -> list[Unstarted]:
    """A job that has run before may have done part of its work, so it becomes a dead letter for a person to see."""
    if not jobs:
        return []
    paused = set(queues.paused().values_list("queue", flat=True))
    endings = [
        (job, State.DEAD if job.worker else State.CANCELLED, f"It expired while {_waiting_for(job, paused, tx.now)}.")
        for job in jobs
    ]
    return unstarted.end(tx, endings, Reason.EXPIRED, ACTOR)


def expire_due() -> Iterator[list[Unstarted]]:
    """Yields after each short step the jobs that it has ended."""
    while True:
        with db.read() as tx:
            sql = f"SELECT id FROM queueops_deadline WHERE at <= %s ORDER BY at LIMIT {_AT_ONCE}"
            ids = [job_id for (job_id,) in tx.fetch(sql, [tx.now])]
        if not ids or not (ended := _expire_by_id(ids)):
            return
        yield ended


@db.write
def _expire_by_id(tx: Vendor, ids: list[int]) -> list[Unstarted]:
    jobs = tx.lock_jobs(ids, wait=False)
    # Somebody has deleted these jobs, or has changed them with a release that knows no expiry.
    unlocked = set(ids) - jobs.keys()
    gone = unlocked - tx.existing_jobs(unlocked)
    tx.delete(Deadline, [*gone, *(job.id for job in jobs.values() if job.state not in WAITING or not job.expires_at)])
    return expire(tx, [job for job in jobs.values() if is_expired(job, tx.now)])


@db.write
def expire_now(tx: Vendor, job_id: int) -> None:
    """For tests, which do not wait for a job to expire."""
    expire(tx, list(tx.lock_jobs([job_id], wait=True).values()))


def _waiting_for(job: JobRow, paused: set[str], now: int) -> str:
    expired_at = job.expires_at or now
    if job.queue in paused:
        return f"queue {job.queue} was paused"
    if job.state != State.BLOCKED and job.worker:
        return "it waited for its next attempt"
    if job.run_after >= expired_at:
        return "it was not yet due"
    flow = job.flow or Flow()
    gates = {
        "an earlier job held its line": flow.line and LINE_HOLD,
        "its rate held it": flow.rate and flow.rate.hold,
        "max_running held it": job.limit and job.limit.key,
    }
    if job.state == State.BLOCKED:
        holding = [words for words, hold in gates.items() if hold == job.limit_key]
    else:  # A gate may have let it through after its time, before anybody noticed.
        holding = [words for words, hold in gates.items() if hold and job.changed_at >= expired_at]
    return " or ".join(holding) or f"it waited for a worker in queue {job.queue}"
