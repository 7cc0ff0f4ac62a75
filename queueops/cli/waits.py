"""What the subcommands say of a job's batch, its waits and its steps."""

import shlex
from collections.abc import Iterator
from typing import Any

from queueops.display import json_shapes
from queueops.fields import to_micros
from queueops.models import Batch, Job, Step
from queueops.models.schedules import NEVER
from queueops.queries.batches import Wait
from queueops.rules.workflows import StepKind
from queueops.store import db

SUMMARY = (*json_shapes.SUMMARY, "awaits", "batch_id")


def job_summary(job: Job) -> dict[str, Any]:
    """``run_after`` is null for a wait without a deadline."""
    return json_shapes.job_summary(job) | {
        "run_after": job.run_after if has_deadline(job) else None,
        "suspended": job.suspended,
        "awaits": job.awaits if job.suspended else None,
        "batch": job.batch_id,
    }


def step_fields(step: Step) -> dict[str, Any]:
    return {"kind": step.kind or "once", "batch": step.batch_id, "until": step.until}


def has_deadline(job: Job) -> bool:
    return to_micros(job.run_after) < NEVER


def batch_of(job: Job) -> str:
    name = db.rows(Batch).filter(id=job.batch_id or 0).values_list("name", flat=True).first()
    return f"{job.batch_id} ({name})" if name else str(job.batch_id)


def next_commands(job: Job, wait: Wait) -> Iterator[tuple[str, str]]:
    """Each with what it does."""
    step, summary = wait
    if step.batch_id:
        yield f"batch {step.batch_id}", "see the batch"
        if summary and summary.dead:
            yield f"retry-batch {step.batch_id}", "requeue its dead jobs" + ", and this one" * (not job.suspended)
    elif not job.suspended:
        yield f"requeue {job.id}", "wait for the value again"
    elif step.kind == StepKind.RECEIVE:
        yield f"send {job.id} {shlex.quote(step.name)} JSON", "give it the value"
    else:
        yield f"run-now {job.id}", "end its sleep"
