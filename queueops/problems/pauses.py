"""Open breakers, and paused tasks, tenants and single jobs."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from queueops.display import pauses, words
from queueops.models import Breaker, JobPause
from queueops.problems.base import Description, Problem, Survey
from queueops.queries.jobs import iterations

_PAGE = "queues/#pauses"
_MOST_LISTED = 5  # More pauses than this are one problem, so that they crowd out no other.


@dataclass(frozen=True)
class OpenBreaker(Problem):
    """Its subject is the breaker's name."""

    kind = "open_breaker"
    icon = "pause"

    breaker: Breaker

    @classmethod
    def find(cls, survey: Survey) -> Iterator[Self]:
        for breaker in survey.snapshot.breakers.values():
            yield cls(breaker, subject=breaker.name, since=breaker.opened_at, tone="bad")

    def describe(self, now: datetime) -> Description:
        return Description(f"The {self.breaker} is open", pauses.account(self.breaker, now), _PAGE, "Queues")


@dataclass(frozen=True)
class PausedJobs(Problem):
    kind = "paused_jobs"
    icon = "pause"
    alerts = False

    pause: JobPause
    count: int = 1

    @classmethod
    def find(cls, survey: Survey) -> Iterator[Self]:
        found = list(survey.snapshot.job_pauses.values())
        if len(found) > _MOST_LISTED:
            latest = max(found, key=lambda pause: pause.at)
            yield cls(latest, len(found), since=latest.at, tone="neutral")
        else:
            yield from (cls(pause, subject=pause.key, since=pause.at, tone="neutral") for pause in found)

    def describe(self, now: datetime) -> Description:
        if self.count > 1:
            title = f"{words.counted(self.count, 'pause')} hold tasks or tenants"
            return Description(title, f"The latest is of the {self.pause}.", _PAGE, "Queues")
        return Description(f"The {self.pause} is paused", pauses.account(self.pause, now), _PAGE, "Queues")


@dataclass(frozen=True)
class PausedIteration(Problem):
    """Its subject is the job's id."""

    kind = "paused_iteration"
    icon = "pause"
    alerts = False

    job: iterations.PausedJob
    count: int = 1

    @classmethod
    def find(cls, survey: Survey) -> Iterator[Self]:
        found = iterations.paused_jobs()
        if len(found) > _MOST_LISTED:
            yield cls(found[0], len(found), since=found[0].since, tone="neutral")
        else:
            yield from (cls(job, subject=str(job.id), since=job.since, tone="neutral") for job in found)

    def describe(self, now: datetime) -> Description:
        job = self.job
        ago = words.ago(job.since, now)
        if self.count > 1:
            detail = f"The latest is job {job.id}, {job.task}, paused {ago}."
            return Description(f"{self.count:,} jobs are paused", detail, "jobs/?state=suspended", "Jobs")
        detail = f"It was paused {ago}, and waits until somebody resumes it."
        return Description(f"Job {job.id}, {job.task}, is paused", detail, f"jobs/{job.id}/", "Job")
