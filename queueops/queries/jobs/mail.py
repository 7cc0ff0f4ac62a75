"""What the handler of a mail job reads."""

import json
from typing import Any

from queueops.models import MailChunk, Step
from queueops.store import db


def packed_message(job_id: int) -> bytes:
    """Empty if the job has none."""
    chunks = db.rows(MailChunk).filter(job_id=job_id).order_by("position")
    return b"".join(chunks.values_list("data", flat=True))


def finished_steps(job_id: int) -> dict[str, Any]:
    """Each one's result, by its name."""
    steps = db.rows(Step).filter(job_id=job_id, finished_at__isnull=False, failure=None)
    return {name: json.loads(result or "null") for name, result in steps.values_list("name", "result_json")}
