"""Take what they quote of deleted jobs out of the records of operators' actions. Who did what, and when, stays."""

import functools
import re
from collections.abc import Callable, Mapping

from queueops.fields import SECOND, to_micros
from queueops.models import Audit, BulkAction, Event, Job, Receipt
from queueops.rules.masks import Mask, load
from queueops.rules.states import Kind
from queueops.store import db
from queueops.store.bulk import target_of
from queueops.store.records import JobRow

ERASED = "(deleted)"
_NAME_A_STEP = ("answer_step", "correct_value", "send")  # actions in the audit
_JOB_IN_TEXT = re.compile(r"\bjob (\d+)", re.IGNORECASE)


def erase(jobs: Mapping[int, JobRow]) -> None:
    """Call it while these locked jobs still have their rows and events."""

    @functools.cache
    def their_values() -> Mask:
        rows = db.rows(Job).filter(id__in=list(jobs)).values_list("payload", "meta_json", "key")
        return Mask({"secret": [[load(payload), meta and load(meta), key] for payload, meta, key in rows]})

    def scrubbed(note: str) -> str:
        return note and their_values().text(note)

    for entry in list(db.rows(Audit).filter(job_id__in=list(jobs))):
        target = jobs[entry.job_id or 0].task if entry.action in _NAME_A_STEP else entry.target
        db.rows(Audit).filter(pk=entry.pk).update(target=target, note=scrubbed(entry.note))
    _erase_from_bulk_actions(jobs, scrubbed)
    for key, answer in list(db.rows(Receipt).values_list("key", "answer")):
        if any(int(job_id) in jobs for job_id in _JOB_IN_TEXT.findall(str(answer))):
            db.rows(Receipt).filter(key=key).update(answer={"text": "That job has been deleted since."})


def _erase_from_bulk_actions(jobs: Mapping[int, JobRow], scrubbed: Callable[[str], str]) -> None:
    """An action keeps no list of its jobs, but their events have its actor and fall within its time."""
    by_people = db.rows(Event).filter(job_id__in=list(jobs), token=None).exclude(kind=Kind.ENQUEUED)
    acts = {(actor, to_micros(at)) for actor, at in by_people.values_list("actor", "at")}
    if not acts:
        return
    for bulk in list(db.rows(BulkAction).filter(advanced_at__gte=min(at for _, at in acts) - SECOND)):
        began, ended = to_micros(bulk.at), to_micros(bulk.advanced_at) + SECOND
        if not any(actor == bulk.actor and began <= at <= ended for actor, at in acts):
            continue
        described = [(name, ERASED if name in ("q", "cause") else value) for name, value in bulk.described]
        note = scrubbed(bulk.note)
        db.rows(BulkAction).filter(pk=bulk.pk).update(described=described, came_from="", note=note)
        db.rows(Audit).filter(id=bulk.audit_id).update(target=target_of(bulk.total, described), note=note)
