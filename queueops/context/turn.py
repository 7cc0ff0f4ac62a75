"""How long an attempt has iterated, in all its steps together, and when it asks whether to yield."""

import time

_LOOK_EVERY = 1.0  # seconds
_SHORTEST = 2.0  # seconds for which it keeps its slot although others wait
_LONGEST = 60.0
_PER_SECOND_OF_PREPARATION = 5  # A yield makes the handler repeat what it did outside its chunks.


class Turn:
    def __init__(self) -> None:
        self._iterated = 0.0  # seconds
        self._counted_to = self._looked_at = time.monotonic()

    def begin_step(self) -> None:
        self._counted_to = time.monotonic()

    def count_chunk(self) -> None:
        now = time.monotonic()
        self._iterated += now - self._counted_to
        self._counted_to = now

    def take_a_look(self) -> bool:
        """Whether it is time to look for a reason to yield. If so, the wait for the next look begins."""
        is_due = time.monotonic() >= self._looked_at + _LOOK_EVERY
        if is_due:
            self._looked_at = time.monotonic()
        return is_due

    def is_over(self, run_time: float) -> bool:
        earned = _PER_SECOND_OF_PREPARATION * (run_time - self._iterated)
        return self._iterated >= min(max(earned, _SHORTEST), _LONGEST)
