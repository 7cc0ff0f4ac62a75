"""What every kind of problem has."""

import hashlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar, Self

from queueops.fields import to_micros
from queueops.models import Acknowledgement
from queueops.queries.figures.activity import Activity
from queueops.queries.snapshot import Snapshot


@dataclass
class Survey:
    """One search for problems, with what several kinds need to read."""

    snapshot: Snapshot
    by_queue: dict[str, Activity] | None = None  # A caller that has read it passes it, so that the numbers agree.
    every_cause: bool = False  # and not only as many as are displayed
    found: list["Problem"] = field(default_factory=list)  # so far

    @property
    def now(self) -> datetime:
        return self.snapshot.now

    def of_kind(self, kind: type["Problem"]) -> list[Any]:
        return [problem for problem in self.found if isinstance(problem, kind)]


@dataclass(frozen=True)
class Description:
    title: str
    detail: str
    path: str = ""  # of the page with the fix, below the dashboard's address
    verb: str = ""  # for the link to that page
    quote: str = ""  # An error's words and a line's value can hold a payload's data, so no alert has them.

    @property
    def in_full(self) -> str:
        return f"{self.detail} {self.quote}".strip()


@dataclass(frozen=True, kw_only=True)
class Problem:
    """Each subclass is one kind: how it is found, how it is worded, and whether anybody is called for it."""

    kind: ClassVar[str]  # Programs read it, so it never changes.
    icon: ClassVar[str]
    alerts: ClassVar[bool] = True
    wavers: ClassVar[bool] = False  # It is a measure over a threshold, and can come and go by itself.
    clears: ClassVar[bool] = True  # It can be mended, unlike something that has happened and merely grows old.
    comes_in_dozens: ClassVar[bool] = False  # from one outage

    subject: str = ""  # tells it from others of its kind
    since: datetime | None = None
    latest: datetime | None = None  # when it last grew, if that is worth another alert
    parts: frozenset[str] = frozenset()  # If it has any, it grows only by a further one, whatever `latest` says.
    tone: str = "warn"

    @classmethod
    def find(cls, survey: Survey) -> Iterator[Self]:
        """Its reads must be bounded, whatever the number of jobs."""
        raise NotImplementedError

    def describe(self, now: datetime) -> Description:
        raise NotImplementedError

    @classmethod
    def unmended(cls, survey: Survey, subjects: Collection[str]) -> Collection[str]:
        """Of these subjects, which ``find`` no longer gives, those that must not be taken for mended."""
        return ()

    @property
    def key(self) -> str:
        """The same for as long as the problem lasts."""
        return hashlib.sha256(f"{self.kind}:{self.subject}".encode()).hexdigest()[:16]

    @property
    def last_grew(self) -> int:
        """When it began or was last added to, in microseconds. 0 if that cannot be said."""
        moment = self.latest or self.since
        # The `since` of a problem that wavers moves on although nothing new has happened.
        return 0 if self.wavers or moment is None else to_micros(moment)

    def is_covered_by(self, acknowledgement: Acknowledgement) -> bool:
        """Not if it has begun or grown since."""
        if acknowledgement.parts:
            return self.parts <= set(acknowledgement.parts)
        return self.last_grew <= to_micros(acknowledgement.at)

    @property
    def oldest(self) -> datetime | None:
        """Of its jobs, if it is a new incident whenever all that were told of have gone."""
        return None
