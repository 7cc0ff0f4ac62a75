"""Store the cursor of a ``context.iterate``, behind the fence of its job's lease."""

from typing import NamedTuple

from queueops.models import Step
from queueops.rules.cursors import Cursor, Position
from queueops.rules.states import Kind
from queueops.store import db, transitions
from queueops.store.attempts import sessions
from queueops.store.attempts.leases import holds_lease
from queueops.store.records import Change, Claim, JobRow
from queueops.store.vendors.base import Vendor

Done = tuple[int, Position]  # how many items a chunk had, and where it ends

_RENEWED = "A chunk is done, so its attempts count afresh from this one."


class OpenStep(NamedTuple):
    id: int
    name: str
    tag: int  # random, and the same in every attempt


class Advance(NamedTuple):
    cursor: Cursor
    is_paused: bool
    is_cancelled: bool


@db.write
def open_step(tx: Vendor, claim: Claim, name: str) -> tuple[OpenStep, Cursor | None] | None:
    """The step, and its cursor if it has one yet. None if the lease is lost."""
    if not holds_lease(tx, tx.lock_jobs([claim.job_id], wait=True), claim):
        return None
    row = db.rows(Step).get(job_id=claim.job_id, name=name)
    step = OpenStep(row.pk, name, row.token ^ row.pk)
    _take_over_a_pause(step, claim.job_id)
    if row.cursor_json is None:
        return step, None
    # An earlier attempt may be frozen inside a chunk, and hold the locks of the very rows that come next.
    sessions.end_tagged_transactions(tx, step.tag)
    return step, Cursor.decoded(row.cursor_json)


def _take_over_a_pause(step: OpenStep, job_id: int) -> None:
    """A pause is meant for the job, and may have come just as its previous iterate ended."""
    others = db.rows(Step).filter(job_id=job_id, paused_at__isnull=False).exclude(id=step.id)
    paused_at = others.values_list("paused_at", flat=True).first()
    if paused_at:
        others.update(paused_at=None)
        db.rows(Step).filter(id=step.id).update(paused_at=paused_at)


def advance(tx: Vendor, claim: Claim, step: OpenStep, cursor: Cursor, done: Done | None) -> Advance | None:
    """Store the cursor, moved past the chunk that is ``done``. None if the lease is lost."""
    locked = tx.lock_jobs([claim.job_id], wait=True)
    if not holds_lease(tx, locked, claim):
        return None
    job = locked[claim.job_id]
    if done:
        cursor = cursor.advanced(*done, tx.now)
        _renew(tx, job, claim, step)
    [(paused_at,)] = tx.fetch("SELECT paused_at FROM queueops_step WHERE id = %s", [step.id])
    if paused_at:
        cursor = cursor.paused()
    tx.execute("UPDATE queueops_step SET cursor_json = %s WHERE id = %s", [cursor.encoded(), step.id])
    return Advance(cursor, paused_at is not None, bool(job.cancel_requested))


advance_alone = db.write(advance)


def _renew(tx: Vendor, job: JobRow, claim: Claim, step: OpenStep) -> None:
    """A job that gets somewhere neither runs out of attempts nor expires."""
    if job.attempts > 1:
        event = claim.event(tx.now, Kind.ADVANCED, step=step.name, note=_RENEWED)
        transitions.apply(tx, [Change(job, {"attempts": 1, "expires_at": None}, event)])
    elif job.expires_at:
        transitions.apply(tx, [Change(job, {"expires_at": None})])
