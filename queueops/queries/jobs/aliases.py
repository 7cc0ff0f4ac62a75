"""The names by which another library knows jobs."""

from queueops.models import JobAlias
from queueops.rules.foreign import Alias
from queueops.store import db

_MOST_SHOWN = 5  # A unique job has one for each enqueue that was merged into it.


def of_job(job_id: int) -> list[Alias]:
    rows = db.rows(JobAlias).filter(job_id=job_id).order_by("id").values_list("kind", "name")
    return list(map(Alias._make, rows[:_MOST_SHOWN]))


def latest_job(name: str) -> int | None:
    """The id of the job that was last given this alias."""
    return db.rows(JobAlias).filter(name=name).order_by("-id").values_list("job_id", flat=True).first()
