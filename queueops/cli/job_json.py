"""A job as the subcommands print it with --json: the fields of ``json_shapes``, and those of workflows."""

from typing import Any

from queueops.display import json_shapes
from queueops.models import Job, Step
from queueops.queries.jobs.events import History

SUMMARY = (*json_shapes.SUMMARY, "awaits", "wakes_at", "batch_id", "tenant")  # the columns that `job_summary` reads


def job_summary(job: Job) -> dict[str, Any]:
    """For a suspended job, ``run_after`` is the deadline of its wait, or null."""
    return json_shapes.job_summary(job) | {
        "run_after": job.wakes_at if job.suspended else job.run_after,
        "suspended": job.suspended,
        "awaits": job.awaits if job.suspended else None,
        "batch": job.batch_id,
        "tenant": job.tenant or None,
    }


def job_in_full(job: Job, history: History, steps: list[Step], log: str) -> dict[str, Any]:
    data = json_shapes.job_in_full(job, history, steps, log) | job_summary(job)
    for shape, step in zip(data["steps"], steps, strict=True):
        shape |= {"kind": step.kind or "once", "batch": step.batch_id, "until": step.until}
    return data
