"""The start of a job that runs alone.

Such a job is claimed before its executor has imported the project, which can take long. Its row has no ``started_at``
until its worker has called ``confirm``, and only then is the handler called. So a running job without ``started_at``
has not had its handler called.
"""

from collections.abc import Collection

from queueops.rules.failures.endings import Ending, Outcome
from queueops.store import transitions
from queueops.store.attempts.leases import holds_lease
from queueops.store.attempts.settle import Ended, end_attempts
from queueops.store.flow import expiry
from queueops.store.records import Change, Claim, JobRow, Permit, StepReply
from queueops.store.vendors.base import Vendor

_EXPIRED = Outcome(Ending.UNSTARTED, note="The handler never started: the job expired while its executor started.")


def confirm(tx: Vendor, locked: dict[int, JobRow], claim: Claim) -> StepReply:
    """Whether the handler may be called now. A job that has expired is ended, and read into ``locked`` again."""
    if not holds_lease(tx, locked, claim):
        return StepReply(Permit.LOST)
    job = locked[claim.job_id]
    if job.cancel_requested:
        return StepReply(Permit.CANCELLED)
    if job.expires_at is not None and job.expires_at <= tx.now:
        _expire(tx, job, claim)
        locked |= tx.lock_jobs([job.id], wait=True)
        return StepReply(Permit.REFUSED)
    transitions.apply(tx, [Change(job, {"started_at": tx.now})])
    return StepReply(Permit.OK)


def unconfirmed(tx: Vendor, job_ids: Collection[int]) -> set[int]:
    """The ids of the running jobs, among these, whose handlers have not been called."""
    if not job_ids:
        return set()
    sql = f"SELECT id FROM {tx.jobs('')} WHERE id {tx.IN_IDS} AND started_at IS NULL"
    return {job_id for (job_id,) in tx.fetch(sql, [tx.ids(job_ids)])}


def _expire(tx: Vendor, job: JobRow, claim: Claim) -> None:
    end_attempts(tx, [Ended(job, _EXPIRED, claim.worker)])
    waiting = tx.lock_jobs([job.id], wait=True)[job.id]
    if claim.first:
        waiting = waiting._replace(worker="")  # Expiry takes a job that names a worker for one that has run.
    expiry.expire(tx, [waiting])
