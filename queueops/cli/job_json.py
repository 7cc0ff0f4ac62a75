"""A job as the subcommands print it with --json: the fields of ``json_shapes``, and those of workflows."""

from typing import Any

from queueops.display import json_shapes
from queueops.fields import to_micros
from queueops.models import Job, Step
from queueops.models.schedules import NEVER
from queueops.queries.events import History

SUMMARY = (*json_shapes.SUMMARY, "awaits", "batch_id")  # the columns that `job_summary` reads


def job_summary(job: Job) -> dict[str, Any]:
    """``run_after`` is null for a wait without a deadline."""
    return json_shapes.job_summary(job) | {
        "run_after": job.run_after if has_deadline(job) else None,
        "suspended": job.suspended,
        "awaits": job.awaits if job.suspended else None,
        "batch": job.batch_id,
    }


def job_in_full(job: Job, history: History, steps: list[Step], log: str) -> dict[str, Any]:
    data = json_shapes.job_in_full(job, history, steps, log) | job_summary(job)
    for shape, step in zip(data["steps"], steps, strict=True):
        shape |= {"kind": step.kind or "once", "batch": step.batch_id, "until": step.until}
    return data


def has_deadline(job: Job) -> bool:
    return to_micros(job.run_after) < NEVER
