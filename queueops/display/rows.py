"""A job as one row of a list."""

from dataclasses import dataclass
from typing import Any

from queueops.display import masking, payloads
from queueops.masking import mask_for
from queueops.models import Job
from queueops.queries import jobs
from queueops.queries.jobs import ListedJob
from queueops.rules.masks import Mask
from queueops.rules.states import State


@dataclass(frozen=True)
class Row:
    job: Job
    arguments: str
    error: str
    seen: int  # for the row's button; see store.operate
    mask: Mask

    @property
    def progress(self) -> dict[str, Any] | None:
        return masking.progress(self.job, self.mask)

    @property
    def awaits(self) -> str:
        return self.mask.text(self.job.awaits or "")


def read(ids: list[int]) -> list[Row]:
    """In the order given."""
    return [_row(listed) for listed in jobs.listed(ids)]


def _row(listed: ListedJob) -> Row:
    job = listed.job
    # A large payload is read after all if the row shows text that may quote its secrets.
    has_text = job.error or job.progress or job.suspended or job.state == State.QUARANTINED
    mask = mask_for(job.task, listed.payload or (job.payload if has_text else ""), job.meta_json)
    arguments = "a large payload" if listed.payload is None else payloads.as_call(mask)
    return Row(job, arguments, mask.text(listed.failure_note)[: payloads.LINE], listed.version, mask)
