"""A job as one row of a list."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from django.db.models import Max
from django.db.models.functions import Substr

from queueops.display import masking
from queueops.models import Event, Job
from queueops.rules.states import State
from queueops.store import db

_PAYLOAD_LIMIT = 10_000  # a list does not read more than this of each
_LINE = 200


@dataclass(frozen=True)
class Row:
    job: Job
    arguments: str
    error: str
    seen: int | None  # for a dead job's button; see store.operate


def read(ids: list[int]) -> list[Row]:
    """In the order given."""
    jobs = db.rows(Job).defer("payload", "result_json").annotate(head=Substr("payload", 1, _PAYLOAD_LIMIT))
    # The events are read first: if a job changes in between, its button is refused rather than aimed at the change.
    changes = db.rows(Event).filter(job_id__in=ids).exclude(state="").order_by().values("job_id")
    seen = dict(changes.annotate(last=Max("id")).values_list("job_id", "last"))
    found = {job.id: job for job in jobs.filter(id__in=ids)}
    rows = []
    for job in (found[job_id] for job_id in ids if job_id in found):
        whole = len(job.head) < _PAYLOAD_LIMIT
        payload = masking.load(job.head if whole else job.payload if job.error else "")
        arguments = call(payload) if whole else "a large payload"
        error = headline(masking.scrub(job.error, payload))[:_LINE]
        rows.append(Row(job, arguments, error, seen.get(job.id, 0) if job.state == State.DEAD else None))
    return rows


def call(payload: Any) -> str:
    """The arguments as they would be written in a call."""
    match masking.mask(payload):
        case [list(args), dict(kwargs)]:
            named = (f"{masking.shown(name)[1:-1]}={masking.shown(value)}" for name, value in kwargs.items())
            return ", ".join([*map(masking.shown, args), *named])[:_LINE]
    return "an unreadable payload"


def headline(error: str) -> str:
    """The line of a traceback that names the last exception."""
    lines = error.splitlines() or [""]
    after_frames = [line for above, line in pairwise(lines) if above.startswith("  ") and line[:1].strip()]
    return (after_frames[-1] if after_frames else lines[0].strip()).removeprefix("queueops.exceptions.")
