"""Delete old completed and cancelled jobs. Dead and quarantined ones are never pruned."""

from django.db.models import Exists, OuterRef

from queueops.fields import SECOND
from queueops.models import Cause, Job, Rollup
from queueops.rules.states import FINISHED, State
from queueops.store import db, rollups
from queueops.store.vendors.base import Vendor

BATCH = 500
_FORGET_CAUSE_AFTER = 30 * 86400


def count(older_than: float) -> int:
    cutoff = db.vendor().now - round(older_than * SECOND)
    return db.rows(Job).filter(state__in=FINISHED, changed_at__lte=cutoff).count()


def prune(older_than: float) -> int:
    """Delete one batch of jobs with all that belongs to them. Call again while it returns ``BATCH``."""
    with db.read() as tx:
        cutoff = tx.now - round(older_than * SECOND)
        anything = any(_oldest(tx, state, cutoff, 1, "") for state in FINISHED)
    return _prune(cutoff) if anything else 0


@db.write
def _prune(tx: Vendor, cutoff: int) -> int:
    ids: list[int] = []
    for state in FINISHED:
        ids += _oldest(tx, state, cutoff, BATCH - len(ids), tx.SKIP_LOCKED)
    for table in ("event", "step", "log", "key"):
        tx.execute(f"DELETE FROM queueops_{table} WHERE job_id {tx.IN_IDS}", [tx.ids(ids)])
    return tx.execute(f"DELETE FROM queueops_job WHERE id {tx.IN_IDS}", [tx.ids(ids)])


def _oldest(tx: Vendor, state: State, cutoff: int, limit: int, locking: str) -> list[int]:
    sql = (
        f"SELECT id FROM {tx.jobs('recent')} WHERE state = '{state}' AND changed_at <= %s "
        f"ORDER BY changed_at LIMIT %s {locking}"
    )
    return [job_id for (job_id,) in tx.fetch(sql, [cutoff, limit])]


@db.write
def prune_summaries(tx: Vendor) -> None:
    """Delete the rollups that no chart reaches back to, and old causes that no job has any more."""
    for span, keep in rollups.KEEP.items():
        db.rows(Rollup).filter(span=span, start__lt=tx.now - keep * SECOND).delete()
    in_use = db.rows(Job).filter(state__in=list(State), cause=OuterRef("pk"))
    db.rows(Cause).filter(~Exists(in_use), first_seen__lt=tx.now - _FORGET_CAUSE_AFTER * SECOND).delete()
