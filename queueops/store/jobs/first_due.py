"""``context.due_at``: when a job first fell due.

That is its ``run_after``, so most jobs need nothing stored. ``first_due_at`` is written only where the two differ.
"""

from collections.abc import Mapping, Sequence

from queueops.models import Job
from queueops.store.records import Change
from queueops.store.vendors.base import Vendor


def preserve(tx: Vendor, changes: Sequence[Change]) -> None:
    """Call it before these changes overwrite ``run_after``. Until a job has started, that time may still move."""
    started = [change.job.id for change in changes if change.job.worker]
    if started:
        sql = f"UPDATE queueops_job SET first_due_at = COALESCE(first_due_at, run_after) WHERE id {tx.IN_IDS}"
        tx.write(sql, [tx.ids(started)])


def set_to_ticks(tx: Vendor, ticks: Mapping[int, int]) -> None:
    """``ticks`` has the time of a schedule's tick, by the job that it has just enqueued."""
    tx.update(Job, {job_id: {"first_due_at": tick} for job_id, tick in ticks.items()})
