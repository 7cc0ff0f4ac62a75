"""A job as one row of a list."""

from dataclasses import dataclass

from queueops.display.jobs import payloads
from queueops.display.jobs.shown import ShownJob
from queueops.queries.jobs import job_rows
from queueops.queries.jobs.job_rows import ListedJob


@dataclass(frozen=True)
class Row:
    job: ShownJob
    error: str
    seen: int  # for the row's button; see store.operator.one_job


def read(ids: list[int]) -> list[Row]:
    """In the order given."""
    return [_row(listed) for listed in job_rows.listed(ids)]


def _row(listed: ListedJob) -> Row:
    job = ShownJob(listed.job)
    return Row(job, job.text(listed.failure_note)[: payloads.LINE], listed.version)
