"""One list of matches, filled over as many requests as it takes. Between them, the server remembers nothing."""

from dataclasses import dataclass, field, replace
from datetime import datetime

from queueops.fields import from_micros
from queueops.queries.jobs.search import Cursor, Search
from queueops.store import db


@dataclass(frozen=True)
class Progress:
    """How far a search has come.

    A job that changes moves to the front, which the search has left behind. So a search of several steps can miss it.
    """

    rest: Cursor | None = None  # None at the start, and empty at the end
    ids: list[int] = field(default_factory=list)  # the matches so far, the latest change first
    looked: int = 0  # at how many jobs
    began: int = 0  # microseconds; 0 on a later page of the list

    @property
    def finished(self) -> bool:
        return self.rest == {}

    @property
    def back_to(self) -> datetime | None:
        """Every job whose last change came after this time has been looked at."""
        places = self.rest.values() if self.rest else ()
        latest = max((place.changed_at for place in places if place), default=0)
        return from_micros(min(latest, self.began)) if latest and self.began else None

    def reopened(self, size: int) -> "Progress | None":
        """Where a link that is opened again goes on. A search that had ended starts afresh, to find newer jobs."""
        has_ended = self.finished or len(self.ids) >= size
        return None if self.began and has_ended else self

    def next_page(self) -> "Progress":
        return Progress(self.rest)


def advance(search: Search, size: int, progress: Progress | None = None, *, recheck: bool = True) -> Progress:
    """Take one bounded step towards a list of ``size``. Earlier matches stay for as long as they match.

    Without ``recheck`` they stay regardless and in the order found, so that a step costs no more for a long list.
    """
    keyed = search.by_key()
    progress = progress or Progress(ids=keyed, began=db.vendor().now)
    if progress.finished or len(progress.ids) >= size:
        return replace(progress, ids=search.among(progress.ids))
    found = search.find(size - len(progress.ids), progress.rest)
    ids = progress.ids + [job_id for job_id in found.ids if job_id not in keyed]
    ids = search.among(ids) if progress.ids and recheck else list(dict.fromkeys(ids))
    return replace(progress, rest=found.rest, ids=ids, looked=progress.looked + found.looked)
