"""The prefetched jobs that wait for a slot in one executor, as their worker sees them."""

from collections.abc import Iterable

from queueops.rules.prefetch import START_WITHIN
from queueops.store.records import ClaimId
from queueops.worker.pool.attempts import NEVER, Attempt, News

_NO_SLOT = f"No slot came free within {START_WITHIN * 1000:.0f} ms."


class PrefetchedJobs:
    def __init__(self) -> None:
        self.by_id: dict[ClaimId, Attempt] = {}  # the oldest first
        self._reasons: dict[ClaimId, str] = {}  # for which the executor has been asked to withdraw them

    def __len__(self) -> int:
        return len(self.by_id)

    def add(self, attempt: Attempt) -> None:
        self.by_id[attempt.claim.id] = attempt

    def take(self, claim_id: ClaimId) -> Attempt | None:
        """None if it has been given back already."""
        self._reasons.pop(claim_id, None)
        return self.by_id.pop(claim_id, None)

    def seconds(self) -> float:
        """The sum of their expected run times."""
        return sum([attempt.expected_seconds for attempt in self.by_id.values()])

    def next_deadline(self) -> float:
        return next((attempt.start_by for attempt in self.by_id.values()), NEVER)

    def note_withdrawal(self, attempts: Iterable[Attempt], why: str) -> list[ClaimId]:
        """Returns those that the executor has yet to be asked for."""
        new = [attempt.claim.id for attempt in attempts if attempt.claim.id not in self._reasons]
        self._reasons |= dict.fromkeys(new, why)
        return new

    def give_back(self, claim_ids: Iterable[ClaimId], news: News, why: str = _NO_SLOT) -> None:
        """These are known not to start."""
        for claim_id in list(claim_ids):
            reason = self._reasons.get(claim_id, why)
            if attempt := self.take(claim_id):
                news.never_started(attempt, reason)

    def give_back_late(self, heard_up_to: float, news: News) -> None:
        """It needs no answer from the executor, which may be silent, as it is while a handler holds the GIL."""
        if self.next_deadline() < heard_up_to:
            self.give_back([key for key, attempt in self.by_id.items() if attempt.start_by < heard_up_to], news)
