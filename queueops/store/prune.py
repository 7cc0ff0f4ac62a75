"""Delete old completed and cancelled jobs. Dead and quarantined ones are never pruned."""

from collections.abc import Iterator

from django.db.models import Exists, OuterRef, QuerySet

from queueops.fields import SECOND, from_micros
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


def prune_summaries() -> Iterator[None]:
    """Delete the rollups that no chart reaches back to, and what is left of names and causes that are out of use.

    Yields after each short step.
    """
    now = db.vendor().now
    for span, keep in rollups.KEEP.items():
        old = db.rows(Rollup).filter(span=span, start__lt=now - keep * SECOND)
        while ids := list(old.values_list("id", flat=True)[:BATCH]):
            _delete_rollups(ids)
            yield None
    totals, after = db.rows(Rollup).filter(span=Rollup.EVER).exclude(task="").order_by("id"), 0
    while ids := list(totals.filter(id__gt=after).values_list("id", flat=True)[:BATCH]):
        after = ids[-1]
        if _out_of_use(ids).exists():
            _forget_totals(ids)
        yield None
    _forget_causes()


@db.write
def _delete_rollups(tx: Vendor, ids: list[int]) -> None:
    tx.delete(Rollup, ids)


def _out_of_use(ids: list[int]) -> QuerySet[Rollup]:
    """Those of these all-time totals whose queue and task have no job, and nothing that a chart still shows."""
    same = {"queue": OuterRef("queue"), "task": OuterRef("task")}
    hour, now = Rollup.HOUR * SECOND, db.vendor().now
    hours = range(now - now % hour, now - rollups.KEEP[Rollup.HOUR] * SECOND - hour, -hour)
    charted = db.rows(Rollup).filter(span=Rollup.HOUR, start__in=list(map(from_micros, hours)), **same)
    jobs = db.rows(Job).filter(state__in=list(State), **same)
    return db.rows(Rollup).filter(~Exists(jobs), ~Exists(charted), id__in=ids)


@db.write
def _forget_totals(tx: Vendor, ids: list[int]) -> None:
    tx.lock([rollups.LOCK])  # so that no worker adds to one of them meanwhile
    tx.delete(Rollup, list(_out_of_use(ids).values_list("id", flat=True)))


@db.write
def _forget_causes(tx: Vendor) -> None:
    in_use = db.rows(Job).filter(state__in=list(State), cause=OuterRef("pk"))
    db.rows(Cause).filter(~Exists(in_use), first_seen__lt=tx.now - _FORGET_CAUSE_AFTER * SECOND).delete()
