"""Save what a running attempt says about itself: its log, its progress, and that it has started."""

import json
from collections.abc import Mapping, Sequence

from queueops.models import Log
from queueops.store import transitions
from queueops.store.attempts.leases import holds_lease
from queueops.store.records import Change, JobRow, Output
from queueops.store.vendors.base import Vendor


def save(tx: Vendor, locked: Mapping[int, JobRow], outputs: Sequence[Output]) -> None:
    progress = [
        Change(locked[output.claim.job_id], {"progress": json.dumps(output.progress)})
        for output in outputs
        if output.progress and holds_lease(tx, locked, output.claim)
    ]
    under_way = [
        Change(locked[output.claim.job_id], {"reason": ""})
        for output in outputs
        if output.is_under_way and holds_lease(tx, locked, output.claim)
    ]
    transitions.apply(tx, progress + under_way)
    # A log is kept even from a worker that has lost its lease: it is evidence.
    logs = [(output.claim.job_id, output.claim.token, output.log) for output in outputs if output.log]
    if logs:
        job_ids, tokens, texts = zip(*logs, strict=True)
        tx.add(Log, {"job_id": job_ids, "token": tokens, "text": texts}, tx.REPLACING_LOG)
