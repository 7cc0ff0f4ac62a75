"""A job's values as masked text. What a job writes is masked as it is stored, but older rows and keys were not."""

import json
from typing import Any

from queueops.masking import mask_for
from queueops.models import Job
from queueops.queries.search import as_stored
from queueops.rules.masks import Mask, load


def mask_of(job: Job) -> Mask:
    return mask_for(job.task, job.payload)


def readable(masked: Any, indent: int | None = None) -> str:
    """A lone surrogate, which no page can carry, stays escaped."""
    return json.dumps(masked, indent=indent, ensure_ascii=False).encode(errors="backslashreplace").decode()


def detail(text: str, mask: Mask, indent: int | None = None) -> str:
    """A result or a traceback. JSON that was cut to fit can no longer be masked, so it is withheld."""
    if (value := load(text)) is not None:
        return readable(mask.value(value), indent)
    return "A result too large to show." if text.startswith(("{", "[")) else mask.text(text)


def progress(job: Job, mask: Mask) -> dict[str, Any] | None:
    return job.progress | {"note": mask.text(job.progress["note"])} if job.progress else None


def is_visible(text: str, job: Job) -> bool:
    """Whether a search for the text may find the job: whether it is there with the job's secrets masked."""
    mask = mask_of(job)
    plain = "\n".join((job.task, mask.text(job.key or ""), mask.text(job.error)))
    stored = json.dumps(mask.payload, separators=(",", ":"))
    return text.casefold() in plain.casefold() or as_stored(text).lower() in stored.lower()
