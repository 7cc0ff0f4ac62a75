"""Errors in words, without the payload's secrets."""

from typing import Any

from queueops.display import masking
from queueops.models import Event, Job
from queueops.queries.causes import CauseGroup, has_message
from queueops.rules.text import ERROR_LIMIT, storable


def headline(job: Job, failure_note: str, payload: Any) -> str:
    """How the job's last attempt failed, in one line."""
    return masking.scrub_excerpt(failure_note, job.error, payload)


def cause_message(group: CauseGroup) -> str:
    payload = masking.load(group.sample.payload)
    if has_message(group.cause):
        return masking.scrub(group.cause.message, payload)
    return headline(group.sample, group.sample_note, payload)[:255]


def sample_traceback(group: CauseGroup) -> str:
    return masking.scrub(group.sample.error, masking.load(group.sample.payload))


def late_outcome(event: Event, payload: Any) -> str:
    detail = storable(masking.detail(event.detail, payload), ERROR_LIMIT)
    return f"{masking.scrub(event.note, payload)}\n{detail}".strip()
