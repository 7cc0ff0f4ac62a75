"""The one way to change a job once it exists: lock it, decide, and pass the ``Change`` to ``apply``.

Workers, recovery, operators and restore all come through here, each with a whole set of jobs at a time.
"""

from collections import defaultdict
from collections.abc import Sequence

from django.db import DatabaseError

from queueops.rules.states import State
from queueops.store import timers
from queueops.store.batches import members
from queueops.store.flow import gates, unique_values
from queueops.store.foreign import end_hooks
from queueops.store.jobs import first_due, hook_jobs
from queueops.store.records import Change
from queueops.store.steps import waits
from queueops.store.vendors.base import Vendor


def apply(tx: Vendor, changes: Sequence[Change]) -> None:
    """Update the jobs, write their events, and do what follows from that.

    Changes that set the same columns share their statements, so more jobs do not mean more statements.
    """
    if not changes:
        return
    alike = defaultdict(list)
    for change in changes:
        alike[tuple(change.values)].append(change)
    for columns, group in alike.items():
        if "run_after" in columns:
            first_due.preserve(tx, group)
        # Each row must still have the state and the token that the decision was based on.
        matched = tx.change_jobs(group)
        if matched != len(group):
            raise DatabaseError(f"A guarded update matched {matched} rows instead of {len(group)}.")
    _follow(tx, changes)


def _follow(tx: Vendor, changes: Sequence[Change]) -> None:
    """Do whatever must happen because these jobs have changed, in the transaction that changes them."""
    if State.READY in {change.values.get("state") for change in changes}:
        tx.wake_workers()
    timers.follow(tx, changes)
    unique_values.follow(tx, changes)
    for moves in gates.release(tx, changes):
        tx.let_through.update(move.job.id for move in moves)
        apply(tx, moves)
    hook_jobs.enqueue_for(tx, changes)
    end_hooks.enqueue_for(tx, changes)
    of_members = [change for change in changes if change.job.batch_id]
    if of_members:
        members.follow(tx, of_members)
    of_waiters = [change for change in changes if change.job.awaits is not None or "awaits" in change.values]
    if of_waiters:
        waits.follow(tx, of_waiters)
