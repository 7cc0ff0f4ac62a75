"""Let a claim start where the last one ended, while it is slow to start at the front of the queue.

The jobs that have been claimed leave entries in the index, and a server cannot clear those while some transaction stays
open. A claim from the front walks over them all. One from a bookmark does not, but misses the jobs that have become
ready behind the bookmark. So the front still gets a look, at least twice a second.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from queueops.store.records import Candidate, JobRow
from queueops.store.vendors.base import Vendor

# The seconds that a look at a clean front may take.
_USUAL = 0.002
_USUAL_FOR_EACH_JOB = 0.00002
_SLOW_LOOKS = 2  # in a row; a single one is usually the machine's doing
_REST = 20  # times as long as a look was too slow
_LONGEST_REST = 0.5  # seconds


@dataclass
class _Bookmark:
    last_job: JobRow | None = None
    slow_looks: int = 0
    good_until: float = 0


class Bookmarks:
    """One worker's place in each queue."""

    def __init__(self) -> None:
        self._by_queue: defaultdict[str, _Bookmark] = defaultdict(_Bookmark)

    def lock_ready(self, tx: Vendor, queue: str, count: int, only: str, params: Sequence[str]) -> list[Candidate]:
        """As ``Vendor.lock_ready``."""
        bookmark = self._by_queue[queue]
        # A job that this transaction has made ready, such as the next of a line, is likely to be behind the bookmark.
        if bookmark.last_job and time.monotonic() < bookmark.good_until and not tx.woke_workers:
            found = _lock_after(tx, bookmark.last_job, count, only, params)
            if len(found) == count:
                return found

        began = time.monotonic()
        found = tx.lock_ready(queue, count, only, params)
        now = time.monotonic()
        excess = now - began - _USUAL - _USUAL_FOR_EACH_JOB * len(found)
        bookmark.slow_looks = bookmark.slow_looks + 1 if excess > 0 else 0
        # A bookmark is of no use in a queue that has run dry.
        is_useful = bookmark.slow_looks >= _SLOW_LOOKS and len(found) == count
        bookmark.good_until = now + min(_REST * excess, _LONGEST_REST) if is_useful else 0
        return found

    def move_past(self, taken: Iterable[JobRow]) -> None:
        for queue, job in {job.queue: job for job in taken}.items():
            self._by_queue[queue].last_job = job


def _lock_after(tx: Vendor, last: JobRow, count: int, only: str, params: Sequence[str]) -> list[Candidate]:
    """Lock the ready jobs of a higher priority than ``last``, and then those that follow it in its own."""
    urgent = tx.lock_ready(last.queue, count, f"{only} AND priority > %s", [*params, last.priority])
    if len(urgent) == count:
        return urgent
    later, later_params = tx.later_than(last)
    only = f"{only} AND priority = %s AND {later}"
    return urgent + tx.lock_ready(last.queue, count - len(urgent), only, [*params, last.priority, *later_params])
