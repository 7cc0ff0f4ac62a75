"""A job as one row of a list."""

from dataclasses import dataclass

from queueops.display import failures, masking, payloads
from queueops.models import Job
from queueops.queries import jobs
from queueops.queries.jobs import ListedJob


@dataclass(frozen=True)
class Row:
    job: Job
    arguments: str
    error: str
    seen: int  # for the row's button; see store.operate


def read(ids: list[int]) -> list[Row]:
    """In the order given."""
    return [_row(listed) for listed in jobs.listed(ids)]


def _row(listed: ListedJob) -> Row:
    job = listed.job
    if listed.payload is None:
        # It is read after all if there is an error, which may quote its secrets.
        payload, arguments = masking.load(job.payload) if job.error else None, "a large payload"
    else:
        payload = masking.load(listed.payload)
        arguments = payloads.as_call(payload)
    error = failures.headline(job, listed.failure_note, payload)[: payloads.LINE]
    return Row(job, arguments, error, listed.last_change)
