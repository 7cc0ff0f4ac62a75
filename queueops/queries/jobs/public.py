"""What a visitor who has a job's public id can reach."""

import hmac
from collections.abc import Mapping
from typing import Any

from django.db.models import QuerySet

from queueops.models import Job
from queueops.rules import public_ids
from queueops.store import db

_PUBLIC_PROGRESS = ("done", "total", "note", "data")


def job(public_id: str) -> Job:
    return _find(db.rows(Job), public_id)


def status(public_id: str) -> dict[str, Any]:
    """It reads one row by its primary key, without the large columns."""
    jobs = db.rows(Job).only("nonce", "enqueued_at", "state", "progress")
    return status_of(_find(jobs, public_id))


def status_of(job: Job) -> dict[str, Any]:
    """The progress was masked as it was stored, except for what Celery keeps in it, which is left out."""
    stored: Mapping[str, Any] = job.progress or {}
    progress = {name: value for name, value in stored.items() if name in _PUBLIC_PROGRESS}
    return {"state": job.state, "progress": progress or None}


def _find(jobs: QuerySet[Job], public_id: str) -> Job:
    job_id = public_ids.job_id_in(public_id)
    found = jobs.filter(id=job_id).first() if job_id else None
    if found and hmac.compare_digest(found.public_id, public_id):
        return found
    # One message for every case, so that it does not tell whether the job exists.
    raise Job.DoesNotExist("No job has this public id. Either it is not a job.public_id, or the job has been pruned.")
