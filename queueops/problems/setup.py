"""Problems of the installation itself."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from queueops.display import words
from queueops.fields import SECOND, to_micros
from queueops.models import Alert
from queueops.problems.base import Description, Problem, Survey
from queueops.store import db
from queueops.store.upkeep import alerts, origin


@dataclass(frozen=True)
class CopiedDatabase(Problem):
    """Workers refuse it until a person says whether it was restored or moved."""

    kind = "copied_database"
    icon = "alert"
    alerts = False  # No worker runs that could send one.

    @classmethod
    def find(cls, survey: Survey) -> Iterator[Self]:
        if origin.is_a_copy():
            yield cls(tone="bad")

    def describe(self, now: datetime) -> Description:
        return Description("Workers wait for after-restore", origin.ADVICE.replace("`", ""))


@dataclass(frozen=True)
class FailingChannel(Problem):
    """Its subject is the channel's digest."""

    kind = "failing_channel"
    icon = "bell"
    wavers = True

    name: str
    error: str
    waiting: int  # messages

    @classmethod
    def find(cls, survey: Survey) -> Iterator[Self]:
        # A channel that no worker tries any more has been taken out of the settings.
        tried_since = to_micros(survey.now) - 2 * alerts.RETRY_AT_LEAST_EVERY * SECOND
        failed = db.rows(Alert).filter(try_at__gt=tried_since).exclude(error="").defer("body").order_by("-id")
        for first in {alert.channel: alert for alert in failed}.values():  # the oldest of each
            waiting = db.rows(Alert).filter(channel=first.channel).count()
            yield cls(first.channel_name, first.error, waiting, subject=first.channel, since=first.at, tone="bad")

    def describe(self, now: datetime) -> Description:
        detail = f"{words.counted(self.waiting, 'message')} waiting. The last try failed: {self.error}."
        return Description(f"Alerts do not reach {self.name}", f"{detail} Workers keep trying.")
