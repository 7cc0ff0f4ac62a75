"""Take what they quote of deleted jobs out of the records of operators' actions. Who did what, and when, stays."""

import functools
import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from django.db.models import Q, QuerySet

from queueops.fields import SECOND, to_micros
from queueops.models import Audit, Batch, BulkAction, Event, Job, Receipt
from queueops.rules.secrets.masks import Mask, load
from queueops.rules.states import Kind
from queueops.rules.workflows import BatchAction
from queueops.store import db
from queueops.store.operator.bulk_actions import target_of
from queueops.store.records import JobRow

ERASED = "(deleted)"
_SHORTEST = 3  # A shorter value says nothing about anybody.
_NAME_A_STEP = ("answer_step", "correct_value", "send")  # actions in the audit
_JOB_IN_TEXT = re.compile(r"\bjob (\d+)", re.IGNORECASE)


def erase(jobs: Mapping[int, JobRow]) -> None:
    """Call it while these locked jobs still have their rows and events."""

    @functools.cache
    def their_values() -> Mask:
        rows = db.rows(Job).filter(id__in=list(jobs)).values_list("payload", "meta_json", "key")
        texts = [[load(text.lower()) for text in (payload, meta or "", json.dumps(key))] for payload, meta, key in rows]
        return Mask({"secret": [text for text in _texts(texts) if len(text) >= _SHORTEST]})

    def scrubbed(note: str) -> str:
        """A note that quotes any of their values, in any case, goes as a whole."""
        return ERASED if note and their_values().text(note.lower()) != note.lower() else note

    for batch in list(db.rows(Batch).filter(id__in={job.batch_id for job in jobs.values() if job.batch_id})):
        if scrubbed(batch.action_note) == ERASED:
            db.rows(Batch).filter(pk=batch.pk).update(action_note=ERASED)
        for entry in list(of_batch(batch.pk)):
            db.rows(Audit).filter(pk=entry.pk).update(note=scrubbed(entry.note))
    for entry in list(db.rows(Audit).filter(job_id__in=list(jobs))):
        target = jobs[entry.job_id or 0].task if entry.action in _NAME_A_STEP else entry.target
        db.rows(Audit).filter(pk=entry.pk).update(target=target, note=scrubbed(entry.note))
    _erase_from_bulk_actions(jobs, scrubbed)
    for key, answer in list(db.rows(Receipt).values_list("key", "answer")):
        if any(int(job_id) in jobs for job_id in _JOB_IN_TEXT.findall(str(answer))):
            db.rows(Receipt).filter(key=key).update(answer={"text": "That job has been deleted since."})


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif not isinstance(value, bool | None):
        yield str(value)


def of_batch(batch_id: int) -> QuerySet[Audit]:
    named = Q(target__startswith=f"batch {batch_id} ") | Q(target__startswith=f"batch {batch_id}:")
    return db.rows(Audit).filter(named, action__in=[f"{action}_batch" for action in BatchAction])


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
