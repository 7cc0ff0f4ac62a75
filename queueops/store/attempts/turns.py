"""Within a queue and a priority, the tenants that have ready jobs take turns.

Nothing is stored or counted for that: each worker remembers whose turns came last. Of a few tenants, the next is the
one that has waited longest for a turn. With more, finding that one would take too long, so the turn goes round by name.
"""

import itertools
import math
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from queueops.rules.states import State
from queueops.store.jobs import lanes
from queueops.store.jobs.lanes import Lane
from queueops.store.records import Candidate, JobRow, LaneShare
from queueops.store.vendors.base import Vendor

_FEW_TENANTS = 10
_REMEMBERED = 100  # tenants
_USUAL_PRIORITY = 0


class Turns:
    """One worker's place among the tenants."""

    def __init__(self) -> None:
        # For each queue and priority, the number of each tenant's last turn. The latest is last.
        self._recent: defaultdict[tuple[str, int], OrderedDict[str, int]] = defaultdict(OrderedDict)
        self._turn_numbers = itertools.count()

    def lock_ready(
        self, tx: Vendor, queue: str, count: int, only: str, params: Sequence[str], passed: Mapping[Lane, JobRow]
    ) -> list[Candidate]:
        """As ``Vendor.lock_ready``, in the order of the turns. A lane in ``passed`` begins behind that job."""
        found: list[Candidate] = []
        tx.foresee(lambda: _first_few(tx, queue, _USUAL_PRIORITY))
        for priority in lanes.priorities(tx, State.READY, queue):
            wanted = count - len(found)
            if not wanted:
                break
            in_turn = (Lane(queue, priority, tenant) for tenant in self._in_turn(tx, queue, priority, wanted))
            found += _lock_evenly(tx, in_turn, wanted, only, params, passed)
        return found

    def move_past(self, served: Iterable[JobRow]) -> None:
        for job in served:
            recent = self._recent[job.queue, job.priority]
            recent[job.tenant] = next(self._turn_numbers)
            recent.move_to_end(job.tenant)
            if len(recent) > _REMEMBERED:
                recent.popitem(last=False)

    def _in_turn(self, tx: Vendor, queue: str, priority: int, at_once: int) -> Iterator[str]:
        """Each tenant once, beginning with the one whose turn it is."""
        recent = self._recent[queue, priority]
        few = _first_few(tx, queue, priority)
        if len(few) < _FEW_TENANTS:
            newcomers = [tenant for tenant in few if tenant not in recent]
            yield from lanes.oldest_first(tx, queue, priority, newcomers)
            yield from sorted(recent.keys() & few, key=recent.__getitem__)
        else:
            last = next(reversed(recent), None)
            yield from lanes.all_tenants(tx, State.READY, queue, priority, at_once=at_once, after=last)


def _first_few(tx: Vendor, queue: str, priority: int) -> list[str]:
    return lanes.some_tenants(tx, State.READY, queue, priority, _FEW_TENANTS)


def _lock_evenly(
    tx: Vendor, in_turn: Iterator[Lane], count: int, only: str, params: Sequence[str], passed: Mapping[Lane, JobRow]
) -> list[Candidate]:
    """Give each lane the same share of ``count``. What one cannot use goes to the others."""
    locked: dict[Lane, list[Candidate]] = {}
    run_dry: set[Lane] = set()
    while count:
        with_more = sorted((lane for lane in locked if lane not in run_dry), key=lambda lane: len(locked[lane]))
        asked = [*itertools.islice(in_turn, count), *with_more][:count]
        if not asked:
            break
        shares = []
        unshared = count
        for position, lane in enumerate(asked):
            share = math.ceil(unshared / (len(asked) - position))
            unshared -= share
            last_job = locked[lane][-1].job if lane in locked else passed.get(lane)
            shares.append(LaneShare(*lane, last_job, share))
        for lane, wanted, jobs in zip(asked, shares, tx.lock_lanes(shares, only, params), strict=True):
            if jobs:
                locked.setdefault(lane, []).extend(jobs)
                count -= len(jobs)
            if len(jobs) < wanted.jobs:
                run_dry.add(lane)
    return interleaved(locked.values())


def interleaved(each: Iterable[list[Candidate]]) -> list[Candidate]:
    """The first of each list, then the second of each, and so on."""
    return [candidate for turn in itertools.zip_longest(*each) for candidate in turn if candidate]
