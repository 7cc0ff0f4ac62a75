"""Store the names by which another library knows its jobs."""

from collections.abc import Iterable

from queueops.models import JobAlias
from queueops.rules.requests import Request
from queueops.store.vendors.base import Vendor, columns_of


def add(tx: Vendor, jobs: Iterable[tuple[int, Request]]) -> None:
    """Give each job the aliases of the request that made it, or that was merged into it."""
    rows = []
    for job_id, request in jobs:
        for alias in request.foreign.aliases if request.foreign else ():
            rows.append({"job_id": job_id, "kind": alias.kind, "name": alias.name})
    if rows:
        tx.add(JobAlias, columns_of(rows))
