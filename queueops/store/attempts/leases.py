"""A claim's lease: whether it still holds, and its renewal."""

from collections.abc import Collection, Mapping

from queueops.store import transitions
from queueops.store.records import Change, Claim, ClaimId, JobRow
from queueops.store.vendors.base import Vendor


def holds_lease(tx: Vendor, locked: Mapping[int, JobRow], claim: Claim) -> bool:
    """Whether the claim still holds its job: the fence around every write of an attempt.

    The job is locked, so the answer stands until the commit.
    """
    job = locked.get(claim.job_id)
    return job is not None and job.token == claim.token and job.leased_at(tx.now)


def renew(tx: Vendor, claims: Collection[ClaimId], until: int) -> set[ClaimId]:
    """Extend the leases, and return the claims that were renewed. A claim whose job is locked just now is left out."""
    wanted = set(claims)
    locked = tx.lock_jobs({job_id for job_id, _ in wanted}, wait=False).values()
    renewed = set()
    changes = []
    for job in locked:
        if (job.id, job.token) in wanted and job.leased_at(tx.now):
            renewed.add((job.id, job.token or 0))
            changes.append(Change(job, {"lease_expires_at": max(until, job.lease_expires_at or 0)}))
    transitions.apply(tx, changes)
    return renewed
