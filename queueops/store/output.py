"""Save what a running attempt says about itself: its log and its progress."""

import json
from collections.abc import Mapping, Sequence

from queueops.models import Log
from queueops.store import db, transitions
from queueops.store.leases import holds_lease
from queueops.store.records import Change, JobRow, Output
from queueops.store.vendors.base import Vendor


def save(tx: Vendor, locked: Mapping[int, JobRow], outputs: Sequence[Output]) -> None:
    progress = [
        Change(locked[output.claim.job_id], {"progress": json.dumps(output.progress)})
        for output in outputs
        if output.progress and holds_lease(tx, locked, output.claim)
    ]
    transitions.apply(tx, progress)
    # A log is kept even from a worker that has lost its lease: it is evidence.
    if logs := [Log(job_id=each.claim.job_id, token=each.claim.token, text=each.log) for each in outputs if each.log]:
        unique = ["job", "token"] if tx.connection.features.supports_update_conflicts_with_target else None
        db.rows(Log).bulk_create(logs, update_conflicts=True, update_fields=["text"], unique_fields=unique)
