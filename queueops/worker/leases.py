"""The leases that this worker holds, from the claim until the outcome is stored."""

import threading
from collections.abc import Iterable

from queueops.store.records import ClaimId


class Leases:
    """When each lease ends, on the monotonic clock and never later than the database thinks. Safe for any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ends: dict[ClaimId, float] = {}
        self._running_out: set[ClaimId] = set()

    def __len__(self) -> int:
        return len(self._ends)

    def ends(self) -> dict[ClaimId, float]:
        with self._lock:
            return dict(self._ends)

    def renewable(self) -> dict[ClaimId, float]:
        with self._lock:
            return {claim: end for claim, end in self._ends.items() if claim not in self._running_out}

    def let_run_out(self, claim: ClaimId) -> None:
        with self._lock:
            if claim in self._ends:
                self._running_out.add(claim)

    def add(self, claims: Iterable[ClaimId], until: float) -> None:
        with self._lock:
            self._ends.update(dict.fromkeys(claims, until))

    def extend(self, claims: Iterable[ClaimId], until: float) -> None:
        with self._lock:
            still_held = self._ends.keys() & claims
            self._ends.update(dict.fromkeys(still_held, until))

    def drop(self, claims: Iterable[ClaimId]) -> None:
        with self._lock:
            for claim in claims:
                self._ends.pop(claim, None)
                self._running_out.discard(claim)
