"""Keep a ``Deadline`` for each waiting job that can expire."""

from collections.abc import Mapping, Sequence

from queueops.models import Deadline
from queueops.rules.states import WAITING
from queueops.store.records import Change
from queueops.store.vendors.base import Vendor


def add(tx: Vendor, times: Mapping[int, int]) -> None:
    """``times`` says when each job expires, by its id."""
    if times:
        tx.add(Deadline, {"id": list(times), "at": list(times.values())})


def follow(tx: Vendor, changes: Sequence[Change]) -> None:
    changed = {}
    for job, values, _ in changes:
        if job.expires_at or values.get("expires_at"):
            before = job.expires_at if job.state in WAITING else None
            after = values.get("expires_at", job.expires_at) if values.get("state", job.state) in WAITING else None
            if before != after:
                changed[job.id] = after
    tx.delete(Deadline, changed)
    add(tx, {job_id: at for job_id, at in changed.items() if at})
