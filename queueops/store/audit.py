"""The record of who did what."""

from datetime import datetime

from queueops.fields import from_micros
from queueops.masking import mask_of
from queueops.models import Audit, Event, Job
from queueops.rules.states import Kind
from queueops.rules.text import NOTE_LIMIT, storable
from queueops.store import db
from queueops.store.vendors.base import Vendor


def record(
    tx: Vendor,
    actor: str,
    action: str,
    target: str,
    note: str = "",
    job_id: int | None = None,
    at: datetime | None = None,
) -> Audit:
    """Add an entry to the audit. ``at`` is for what happened by itself, some time before it was noticed."""
    if note and job_id and (job := db.rows(Job).only("task", "payload", "meta_json").filter(id=job_id).first()):
        note = mask_of(job).text(note)
    return db.rows(Audit).create(
        at=at or from_micros(tx.now),
        actor=storable(actor, 255),
        action=action,
        target=storable(target, NOTE_LIMIT),
        job_id=job_id,
        note=storable(note, NOTE_LIMIT),
    )


def event(tx: Vendor, job_id: int, kind: Kind, actor: str, note: str, **more: str) -> Event:
    """An unsaved event for what an operator did to a job."""
    actor = storable(actor, 255)
    note = storable(note, NOTE_LIMIT)
    return Event(job_id=job_id, at=tx.now, kind=kind, actor=actor, note=note, **more)


record_now = db.write(record)
