"""How far a ``context.iterate`` has come, and how fast."""

import json
from typing import NamedTuple, Self

_SECOND = 1_000_000
_WINDOW = 30 * _SECOND  # The pace is that of the last one or two of these.


class Position(NamedTuple):
    """Where the next chunk starts. The source gives each field its meaning."""

    after: list[str] | None = None  # a queryset's last primary key, or the digest of a sequence's items so far
    up_to: list[str] | None = None  # the table's highest primary key at the start


class Sample(NamedTuple):
    at: int  # microseconds
    done: int


class Cursor(NamedTuple):
    source: str  # in words, such as "rows of shop.Order"
    total: int  # as counted at the start
    position: Position
    done: int = 0
    advanced_at: int | None = None
    samples: tuple[Sample, ...] = ()  # the starts of the last two windows, and the last chunk

    def advanced(self, items: int, position: Position, now: int) -> Self:
        done = self.done + items
        window_starts = self.samples[:-1] or self.samples
        if window_starts and now - window_starts[-1].at >= _WINDOW:
            window_starts = (window_starts[-1], Sample(now, done))
        samples = (*window_starts, Sample(now, done))
        return self._replace(
            total=max(self.total, done), position=position, done=done, advanced_at=now, samples=samples
        )

    def resumed(self, now: int) -> Self:
        """A turn that other jobs have had counts against the pace. A longer stop says nothing about it."""
        if self.samples and now - self.samples[-1].at < _WINDOW:
            return self
        return self._replace(samples=(Sample(now, self.done),))

    def paused(self) -> Self:
        """A pause says nothing about the pace, however short it is."""
        return self._replace(samples=())

    @property
    def per_second(self) -> float | None:
        if not self.samples:
            return None
        first, last = self.samples[0], self.samples[-1]
        if last.at <= first.at or last.done <= first.done:
            return None
        return (last.done - first.done) * _SECOND / (last.at - first.at)

    def encoded(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def decoded(cls, text: str) -> Self:
        fields = json.loads(text)
        fields["position"] = Position(*fields["position"])
        fields["samples"] = tuple(Sample(*sample) for sample in fields["samples"])
        return cls(**fields)
