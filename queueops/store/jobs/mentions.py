"""Erase what the records of operators' actions quote from deleted jobs. Who did what, and when, stays."""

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
    """Erase the mentions of these locked jobs, which must still have their rows and events."""

    @functools.cache
    def their_values() -> Mask:
        rows = db.rows(Job).filter(id__in=list(jobs)).values_list("payload", "meta_json", "key")
        values = []
        for payload, meta, key in rows:
            values += [load(text.lower()) for text in (payload, meta or "", json.dumps(key))]
        return Mask({"secret": [text for text in _texts(values) if len(text) >= _SHORTEST]})

    def scrubbed(note: str) -> str:
        """The note, or ``ERASED`` if it quotes any of the jobs' values in upper or lower case."""
        if not note:
            return note
        quotes_a_value = their_values().text(note.lower()) != note.lower()
        return ERASED if quotes_a_value else note

    _erase_from_batches(jobs, scrubbed)
    _erase_from_audit(jobs, scrubbed)
    _erase_from_bulk_actions(jobs, scrubbed)
    _erase_from_receipts(jobs)


def _erase_from_batches(jobs: Mapping[int, JobRow], scrubbed: Callable[[str], str]) -> None:
    batch_ids = {job.batch_id for job in jobs.values() if job.batch_id}
    for batch in list(db.rows(Batch).filter(id__in=batch_ids)):
        if scrubbed(batch.action_note) == ERASED:
            db.rows(Batch).filter(pk=batch.pk).update(action_note=ERASED)
        for entry in list(of_batch(batch.pk)):
            db.rows(Audit).filter(pk=entry.pk).update(note=scrubbed(entry.note))


def _erase_from_audit(jobs: Mapping[int, JobRow], scrubbed: Callable[[str], str]) -> None:
    for entry in list(db.rows(Audit).filter(job_id__in=list(jobs))):
        target = jobs[entry.job_id or 0].task if entry.action in _NAME_A_STEP else entry.target
        db.rows(Audit).filter(pk=entry.pk).update(target=target, note=scrubbed(entry.note))


def _erase_from_receipts(jobs: Mapping[int, JobRow]) -> None:
    for key, answer in list(db.rows(Receipt).values_list("key", "answer")):
        if any(int(job_id) in jobs for job_id in _JOB_IN_TEXT.findall(str(answer))):
            db.rows(Receipt).filter(key=key).update(answer={"text": "That job has been deleted since."})


def _texts(value: Any) -> Iterator[str]:
    """Every string and number in a JSON value, as text."""
    if isinstance(value, dict):
        for item in value.values():
            yield from _texts(item)
    elif isinstance(value, list):
        for item in value:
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
    earliest = min(at for _, at in acts)
    for bulk in list(db.rows(BulkAction).filter(advanced_at__gte=earliest - SECOND)):
        began = to_micros(bulk.at)
        ended = to_micros(bulk.advanced_at) + SECOND
        if not any(actor == bulk.actor and began <= at <= ended for actor, at in acts):
            continue
        described = [(name, ERASED if name in ("q", "cause") else value) for name, value in bulk.described]
        note = scrubbed(bulk.note)
        db.rows(BulkAction).filter(pk=bulk.pk).update(described=described, came_from="", note=note)
        db.rows(Audit).filter(id=bulk.audit_id).update(target=target_of(bulk.total, described), note=note)
