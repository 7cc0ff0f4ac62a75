"""Schedules that make no jobs."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from queueops.display import schedules as wording
from queueops.display import words
from queueops.problems.base import Description, Problem, Survey
from queueops.queries import schedules
from queueops.queries.schedules import Trouble


@dataclass(frozen=True)
class MissedSchedules(Problem):
    kind = "missed_schedules"
    icon = "schedules"

    missed: Trouble

    @classmethod
    def find(cls, survey: Survey) -> Iterator[Self]:
        if missed := schedules.missed(survey.now):
            yield cls(missed, since=missed.since, latest=missed.latest)

    def describe(self, now: datetime) -> Description:
        detail = f"It was due {words.ago(self.missed.since, now)}, and {wording.why_missed(self.missed.oldest)}."
        return Description(f"Missed schedule: {wording.names(self.missed)}", detail, "schedules/", "Schedules")


@dataclass(frozen=True)
class RefusedTicks(Problem):
    """Schedules whose last tick made no job, although it should have."""

    kind = "refused_ticks"
    icon = "schedules"

    refused: Trouble

    @classmethod
    def find(cls, survey: Survey) -> Iterator[Self]:
        if refused := schedules.refused():
            yield cls(refused, since=refused.since, latest=refused.latest)

    def describe(self, now: datetime) -> Description:
        oldest = self.refused.oldest
        title = f"Schedule makes no jobs: {wording.names(self.refused)}"
        detail = f"{wording.why_refused(oldest)} That began {words.ago(self.refused.since, now)}."
        quote = f"“{oldest.error}”" if oldest.error else ""
        return Description(title, detail, "schedules/?show=troubled", "Schedules", quote)
