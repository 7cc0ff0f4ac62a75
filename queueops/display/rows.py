"""A job as one row of a list."""

from dataclasses import dataclass

from queueops.display import payloads
from queueops.display.shown import ShownJob
from queueops.queries import jobs
from queueops.queries.jobs import ListedJob


@dataclass(frozen=True)
class Row:
    job: ShownJob
    error: str
    seen: int  # for the row's button; see store.operate


def read(ids: list[int]) -> list[Row]:
    """In the order given."""
    return [_row(listed) for listed in jobs.listed(ids)]


def _row(listed: ListedJob) -> Row:
    job = ShownJob(listed.job)
    return Row(job, job.text(listed.failure_note)[: payloads.LINE], listed.version)
