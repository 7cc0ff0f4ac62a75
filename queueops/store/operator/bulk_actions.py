"""Bulk actions as stored records.

An action is done in parts. Each changes its jobs and the record's counts in one transaction, under the record's lock.
So any number of processes may carry an action on, and any of them may be killed.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from queueops.exceptions import InvalidTransition
from queueops.fields import SECOND, from_micros, to_micros
from queueops.models import BulkAction, BulkPart, BulkStatus
from queueops.rules.text import NOTE_LIMIT, storable
from queueops.store import audit, db
from queueops.store.batches.families import Count
from queueops.store.operator import many_jobs
from queueops.store.operator.many_jobs import PART_SIZE, BulkResult
from queueops.store.operator.orders import Action
from queueops.store.vendors.base import Vendor

_EXAMPLES = 10
_LOCK = 1_000_010  # a row of the lock table, apart from those of limits, rollups and pauses
_UNDER_WAY = (BulkStatus.RUNNING, BulkStatus.IN_COMMAND)


@dataclass(frozen=True)
class Plan:
    action: Action
    actor: str
    note: str
    counted_at: datetime
    total: int  # as it was counted; there are fewer ids if some jobs have changed since
    described: Sequence[tuple[str, str]] = ()
    quarantined: bool = False
    discards: bool = False
    minutes: int = 0
    trial: int | None = None
    came_from: str = ""
    key: str = field(default_factory=lambda: secrets.token_hex(32))


@db.write
def begin(tx: Vendor, plan: Plan, ids: Sequence[int], status: BulkStatus = BulkStatus.RUNNING) -> BulkAction:
    """Put the action on record, once for each key. No job is changed yet."""
    tx.lock([_LOCK])
    earlier = db.rows(BulkAction).select_for_update().filter(key=plan.key).first()
    if earlier:
        return earlier
    ids = list(dict.fromkeys(ids))[: plan.total]
    described = [(name, storable(value, 500)) for name, value in plan.described]
    target = target_of(plan.total, described)
    only_job = ids[0] if ids and plan.total == 1 else None
    gone = plan.total - len(ids)
    audit_entry = audit.record(tx, plan.actor, plan.action, target, plan.note, only_job)
    bulk = db.rows(BulkAction).create(
        key=plan.key,
        audit_id=audit_entry.pk,
        at=tx.now,
        advanced_at=tx.now,
        actor=storable(plan.actor, 255),
        note=storable(plan.note, NOTE_LIMIT),
        action=plan.action,
        discards=plan.discards,
        quarantined=plan.quarantined,
        described=described,
        came_from=plan.came_from,
        counted_at=plan.counted_at,
        total=plan.total,
        minutes=plan.minutes,
        spread_over=len(ids),
        trial=plan.trial,
        status=status if ids else BulkStatus.FINISHED,
        skipped={many_jobs.CHANGED_SINCE: {"count": gone, "ids": []}} if gone else {},
    )
    parts = [BulkPart(bulk_id=bulk.pk, job_ids=ids[n : n + PART_SIZE]) for n in range(0, len(ids), PART_SIZE)]
    db.rows(BulkPart).bulk_create(parts, batch_size=100)
    return db.rows(BulkAction).get(pk=bulk.pk)


def target_of(total: int, described: Sequence[tuple[str, str]]) -> str:
    """The words with which the audit names the jobs of a bulk action."""
    jobs = "1 job" if total == 1 else f"{total:,} jobs"
    filters = ", ".join(f"{name}: {value}" for name, value in described)
    return f"{jobs} ({filters})" if filters else jobs


def running() -> list[int]:
    return sorted(db.rows(BulkAction).filter(status=BulkStatus.RUNNING).values_list("id", flat=True))


@db.write
def advance(
    tx: Vendor, bulk_id: int, status: BulkStatus = BulkStatus.RUNNING, *, wait: bool = True
) -> BulkResult | None:
    """Do the next part. None if the action does not have this status or, unless told to ``wait``, is locked."""
    bulk = db.rows(BulkAction).select_for_update(skip_locked=not wait).filter(pk=bulk_id).first()
    if bulk is None or bulk.status != status:
        return None
    if bulk.trial is None:
        ids = _take(bulk, PART_SIZE)
        gap = bulk.minutes * 60 / bulk.spread_over  # seconds from one job to the next
    else:
        ids = _take(bulk, bulk.trial - bulk.changed)
        gap = 0
    first_place = bulk.spread_over - bulk.left
    delays = {job_id: gap * place for place, job_id in enumerate(ids, first_place)}
    done = many_jobs.bulk(
        Action(bulk.action),
        ids,
        actor=bulk.actor,
        note=bulk.note,
        before=bulk.counted_at,
        quarantined=bulk.quarantined,
        delay=delays.__getitem__,
        audited=False,
    )
    _count(bulk, done)
    if gap and done.changed and bulk.action in (Action.REQUEUE, Action.RUN_NOW):
        longest_delay = max(delays[job_id] for job_id in done.changed)
        due = tx.now + round(longest_delay * SECOND)
        bulk.last_due = from_micros(max(due, to_micros(bulk.last_due or bulk.at)))
    bulk.advanced_at = from_micros(tx.now)
    if not bulk.left:
        bulk.status = BulkStatus.FINISHED
    elif bulk.changed == bulk.trial:
        _set_status(tx, bulk, BulkStatus.STOPPED, "Stopped", note="the trial is over.")
    bulk.save(using=db.alias())
    return done


@db.write
def stop(tx: Vendor, bulk_id: int, *, actor: str, note: str = "") -> BulkAction:
    """Stop an action. This waits for a part that is being done, so the counts that it returns are final."""
    bulk = _lock(bulk_id)
    if not bulk.under_way:
        raise InvalidTransition(f"This bulk action is already {bulk.status}.")
    _set_status(tx, bulk, BulkStatus.STOPPED, "Stopped", actor, note)
    bulk.save(using=db.alias())
    return bulk


@db.write
def resume(tx: Vendor, bulk_id: int, *, actor: str, note: str = "", seen: int | None = None) -> BulkAction:
    """Let a stopped action go on.

    ``seen`` is the length of the history as a form showed it: a stale form must not undo a later stop.
    """
    bulk = _lock(bulk_id)
    if bulk.status != BulkStatus.STOPPED:
        status = "under way" if bulk.under_way else bulk.status
        raise InvalidTransition(f"This bulk action is {status}, not stopped.")
    if seen not in (None, len(bulk.history)):
        raise InvalidTransition("This bulk action was stopped again since this form was shown. Look at it first.")
    if bulk.changed == bulk.trial:
        bulk.trial = None
    bulk.spread_over = bulk.left
    _set_status(tx, bulk, BulkStatus.RUNNING, "Resumed", actor, note)
    bulk.save(using=db.alias())
    return bulk


@db.write
def abandon_all(tx: Vendor, actor: str, note: str) -> None:
    for bulk in db.rows(BulkAction).select_for_update().filter(status__in=[*_UNDER_WAY, BulkStatus.STOPPED]):
        _set_status(tx, bulk, BulkStatus.ABANDONED, "Abandoned", actor, note)
        bulk.save(using=db.alias())
    db.rows(BulkPart).delete()


def _lock(bulk_id: int) -> BulkAction:
    bulk = db.rows(BulkAction).select_for_update().filter(pk=bulk_id).first()
    if bulk is None:
        raise InvalidTransition(f"Bulk action {bulk_id} does not exist.")
    return bulk


def _take(bulk: BulkAction, most: int) -> list[int]:
    """Remove up to ``most`` job ids from the action's first stored part, and return them."""
    part = db.rows(BulkPart).filter(bulk_id=bulk.pk).earliest("id")
    ids: list[int] = part.job_ids
    row = db.rows(BulkPart).filter(pk=part.pk)
    if ids[most:]:
        row.update(job_ids=ids[most:])
    else:
        row.delete()
    return ids[:most]


def _count(bulk: BulkAction, done: BulkResult) -> None:
    """Add the result of one part to the action's counts and examples."""
    bulk.changed += len(done.changed)
    bulk.asked_to_stop += done.asked_to_stop
    if done.others:
        so_far = Count(*bulk.others) if bulk.others else Count()
        bulk.others = so_far.plus(done.others)
    bulk.examples = (bulk.examples + done.changed)[:_EXAMPLES]
    for job_id, reason in done.skipped.items():
        alike = bulk.skipped.setdefault(storable(reason, 120), {"count": 0, "ids": []})
        alike["count"] += 1
        alike["ids"] = [*alike["ids"], job_id][:_EXAMPLES]


def _set_status(tx: Vendor, bulk: BulkAction, status: BulkStatus, what: str, actor: str = "", note: str = "") -> None:
    bulk.status = status
    bulk.history.append({"at": tx.now, "what": what, "actor": storable(actor, 255), "note": storable(note, NOTE_LIMIT)})
