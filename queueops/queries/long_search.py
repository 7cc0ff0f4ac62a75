"""One list of matches, filled over as many requests as it takes. Between them, the server remembers nothing."""

from dataclasses import dataclass, field, replace
from datetime import datetime

from queueops.fields import SECOND, from_micros, to_micros
from queueops.queries.search import Cursor, Search
from queueops.store import db


@dataclass(frozen=True)
class Progress:
    """How far a search has come.

    A job that changes moves to the front, which the search has left behind. So a long search ends with a second pass,
    over the jobs that have changed since it began.
    """

    rest: Cursor | None = None  # None at the start of a pass, and empty after the last
    ids: list[int] = field(default_factory=list)  # the matches so far, the latest change first
    looked: int = 0  # at how many jobs, in the first pass
    began: int = 0  # microseconds; 0 on a later page of the list, which makes no second pass of its own
    second_pass: int = 0  # microseconds: how far back that pass goes, once it has begun

    @property
    def finished(self) -> bool:
        return self.rest == {}

    @property
    def back_to(self) -> datetime | None:
        """Every job whose last change came after this time has been looked at."""
        latest = max((place.changed_at for place in (self.rest or {}).values() if place), default=0)
        return from_micros(min(latest, self.began)) if latest and self.began else None

    def reopened(self, size: int) -> "Progress | None":
        """For a link that is opened again. A search that had ended must find what has arrived since."""
        if not self.began:
            return self
        if len(self.ids) >= size:
            return None
        return replace(self, rest=None, second_pass=self.began - SECOND) if self.finished else self

    def next_page(self) -> "Progress":
        return Progress(self.rest, second_pass=self.second_pass)


def advance(search: Search, size: int, progress: Progress | None = None, *, recheck: bool = True) -> Progress:
    """Take one bounded step towards a list of ``size``. Earlier matches stay for as long as they match.

    Without ``recheck`` they stay regardless and in the order found, so that a step costs no more for a long list.
    """
    keyed, is_first = search.by_key(), progress is None
    progress = progress or Progress(ids=keyed, began=db.vendor().now)
    if progress.finished or len(progress.ids) >= size:
        return replace(progress, ids=search.among(progress.ids))
    since = max(progress.second_pass, to_micros(search.since) if search.since else 0)
    this_pass = replace(search, since=from_micros(since)) if progress.second_pass else search
    found = this_pass.find(size - len(progress.ids), progress.rest)
    new = [job_id for job_id in found.ids if job_id not in keyed]
    ids = search.among(progress.ids + new) if progress.ids and recheck else list(dict.fromkeys(progress.ids + new))
    if progress.second_pass:
        return replace(progress, rest=found.rest, ids=ids)
    progress = replace(progress, rest=found.rest, ids=ids, looked=progress.looked + found.looked)
    if progress.finished and progress.began and not is_first and len(ids) < size:
        # A second early, since a change that is dated before the search began may have committed after it.
        return replace(progress, rest=None, second_pass=progress.began - SECOND)
    return progress
