"""Let a claim start where the last one ended, while it is slow to start at the front of the queue.

The jobs that have been claimed leave entries in the index, and a server cannot clear those while some transaction stays
open. A claim from the front walks over them all. One from a bookmark does not, but misses the jobs that have become
ready behind the bookmark. So the front still gets a look, at least twice a second.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from queueops.store.jobs import lanes
from queueops.store.jobs.lanes import Lane
from queueops.store.records import Candidate, JobRow, LaneShare
from queueops.store.vendors.base import Vendor

# The seconds that a look at a clean front may take.
_USUAL = 0.002
_USUAL_FOR_EACH_JOB = 0.00002
_SLOW_LOOKS = 2  # in a row; a single one is usually the machine's doing
_REST = 20  # times as long as a look was too slow
_LONGEST_REST = 0.5  # seconds


# Locks a queue's next ready jobs. It is given the last job that was taken from each lane, to begin behind those.
Look = Callable[[Mapping[Lane, JobRow]], list[Candidate]]


@dataclass
class _Bookmark:
    passed: dict[Lane, JobRow] = field(default_factory=dict)  # since the last look at the front; the latest is last
    slow_looks: int = 0
    good_until: float = 0


class Bookmarks:
    """One worker's place in each queue."""

    def __init__(self) -> None:
        self._by_queue: defaultdict[str, _Bookmark] = defaultdict(_Bookmark)

    def lock_ready(self, tx: Vendor, queue: str, count: int, look: Look) -> list[Candidate]:
        bookmark = self._by_queue[queue]
        # A job that this transaction has made ready, such as the next of a line, is likely to be behind the bookmark.
        if bookmark.passed and time.monotonic() < bookmark.good_until and not tx.woke_workers:
            found = look(bookmark.passed)
            if len(found) == count:
                return found

        bookmark.passed.clear()
        began = time.monotonic()
        found = look({})
        now = time.monotonic()
        excess = now - began - _USUAL - _USUAL_FOR_EACH_JOB * len(found)
        bookmark.slow_looks = bookmark.slow_looks + 1 if excess > 0 else 0
        # A bookmark is of no use in a queue that has run dry.
        is_useful = bookmark.slow_looks >= _SLOW_LOOKS and len(found) == count
        bookmark.good_until = now + min(_REST * excess, _LONGEST_REST) if is_useful else 0
        return found

    def move_past(self, taken: Iterable[JobRow]) -> None:
        for job in {(job.queue, job.priority, job.tenant): job for job in taken}.values():
            lane = lanes.of(job)
            passed = self._by_queue[lane.queue].passed
            passed.pop(lane, None)
            passed[lane] = job


def lock_in_order(
    tx: Vendor, queue: str, count: int, only: str, params: Sequence[str], passed: Mapping[Lane, JobRow]
) -> list[Candidate]:
    """A look for when no job has a tenant. Behind a bookmark, the jobs of a higher priority still come first."""
    if not passed:
        return tx.lock_ready(queue, count, only, params)
    *_, last = passed.values()
    urgent = tx.lock_ready(queue, count, f"{only} AND priority > %s", [*params, last.priority])
    if len(urgent) == count:
        return urgent
    (following,) = tx.lock_lanes([LaneShare(*lanes.of(last), last, count - len(urgent))], only, params)
    return urgent + following
