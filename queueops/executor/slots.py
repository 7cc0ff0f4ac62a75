"""An executor's slots, and the prefetched jobs that wait for one."""

import threading
import time
from collections import deque
from collections.abc import Collection, Sequence
from typing import NamedTuple

from queueops.store.records import Claim, ClaimId


class Prefetched(NamedTuple):
    claim: Claim
    start_by: float  # on the monotonic clock, which the worker shares


class SlotQueue:
    """Any thread may call its methods."""

    def __init__(self, count: int) -> None:
        self._lock = threading.Lock()
        self._free = count
        self._waiting: deque[Prefetched] = deque()

    def admit(self, claimed_for_slots: int, prefetched: Sequence[Prefetched]) -> list[Prefetched]:
        """Count the jobs that were claimed for free slots, and queue the rest. Returns those that get a slot now."""
        with self._lock:
            self._free -= claimed_for_slots
            self._waiting.extend(prefetched)
            if len({job.claim.priority for job in self._waiting}) > 1:
                self._waiting = deque(sorted(self._waiting, key=lambda job: -job.claim.priority))
            return list(iter(self._fill_a_slot, None))

    def hand_on(self) -> Prefetched | None:
        """A job has ended. Returns the job that takes its slot, if one waits."""
        with self._lock:
            self._free += 1
            return self._fill_a_slot()

    def withdraw(self, claim_ids: Collection[ClaimId]) -> list[ClaimId]:
        """Returns those that were still waiting."""
        with self._lock:
            withdrawn = [job.claim.id for job in self._waiting if job.claim.id in claim_ids]
            self._waiting = deque(job for job in self._waiting if job.claim.id not in claim_ids)
            return withdrawn

    def _fill_a_slot(self) -> Prefetched | None:
        while self._free > 0 and self._waiting:
            job = self._waiting.popleft()
            if time.monotonic() <= job.start_by:  # The worker takes a late one back without asking.
                self._free -= 1
                return job
        return None
