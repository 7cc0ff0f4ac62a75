"""What a running attempt says about itself: its log and its progress."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from queueops.models import Job, Log
from queueops.store import db
from queueops.store.records import Claim
from queueops.store.settle import LEASE_HOLDS
from queueops.store.vendors.base import Vendor


class Output(NamedTuple):
    claim: Claim
    log: str  # all of it so far, so that saving twice does no harm
    progress: dict[str, Any] | None


def save(tx: Vendor, outputs: Sequence[Output]) -> None:
    for claim, _, progress in outputs:
        if progress:
            db.rows(Job).filter(LEASE_HOLDS, id=claim.job_id, token=claim.token).update(progress=progress)
    # A log is kept even from a worker that has lost its lease: it is evidence.
    if logs := [Log(job_id=claim.job_id, token=claim.token, text=log) for claim, log, _ in outputs if log]:
        unique = ["job", "token"] if tx.connection.features.supports_update_conflicts_with_target else None
        db.rows(Log).bulk_create(logs, 50, update_conflicts=True, update_fields=["text"], unique_fields=unique)


save_now = db.write(save)
