"""A time axis that folds the few stretches which would otherwise squeeze everything else out of sight."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import NamedTuple

from queueops.display import words
from queueops.fields import SECOND

_MOST_FOLDS = 6
_FOLD_FROM = 10  # times all the shorter stretches together
_NEVER_FOLDED = SECOND
_FOLD_WIDTH, _ALL_FOLDS = 18, 60  # percent
_LABEL_WIDTH = 20


class Stretch(NamedTuple):
    """In percent of the axis."""

    left: float
    width: float

    @property
    def right(self) -> float:
        return round(self.left + self.width, 2)


class Tick(NamedTuple):
    left: float
    label: str


class Axis:
    """Times are microseconds. Between its folds, it has one scale."""

    def __init__(self, moments: Iterable[int]) -> None:
        self.moments = sorted(set(moments))
        gaps = [later - earlier for earlier, later in pairwise(self.moments)]
        least = _least_folded(gaps)
        folded = [gap >= least for gap in gaps]
        fold_width = min(_FOLD_WIDTH, _ALL_FOLDS / max(sum(folded), 1))
        to_scale = sum(gap for gap in gaps if gap < least)
        scale = (100 - fold_width * sum(folded)) / max(to_scale, 1)
        widths = [fold_width if gap >= least else gap * scale for gap in gaps]
        self.places = [0.0, *accumulate(widths)]
        self.folds = [Stretch(round(self.places[n], 2), round(widths[n], 2)) for n in range(len(gaps)) if folded[n]]

    def stretch(self, start: int, end: int) -> Stretch:
        """Both must be among the moments."""
        left, right = (self.places[bisect_right(self.moments, moment) - 1] for moment in (start, max(start, end)))
        return Stretch(round(left, 2), round(right - left, 2))

    def ticks(self, origin: int) -> list[Tick]:
        """The time since ``origin`` at both ends, and between them where there is room for a label."""
        edges = [edge for fold in self.folds for edge in (fold.left, fold.right)]
        places = [0.0]
        for place in edges or (25, 50, 75):
            if min(place - places[-1], 100 - place) >= _LABEL_WIDTH:
                places.append(place)
        if len(self.moments) == 1:
            return [Tick(0, _since(self.moments[0] - origin))]
        return [Tick(round(place, 2), _since(self._moment_at(place) - origin)) for place in [*places, 100]]

    def _moment_at(self, place: float) -> float:
        nearest = min(range(len(self.places)), key=lambda n: abs(self.places[n] - place))
        if self.folds:  # The edges of a fold are moments.
            return self.moments[nearest]
        return self.moments[0] + (self.moments[-1] - self.moments[0]) * place / 100


def _least_folded(gaps: list[int]) -> float:
    """The length from which a gap is folded. Infinite if none is."""
    ordered = sorted(gaps)
    for n in range(max(len(ordered) - _MOST_FOLDS, 1), len(ordered)):
        if ordered[n] > max(_FOLD_FROM * sum(ordered[:n]), _NEVER_FOLDED):
            return ordered[n]
    return float("inf")


def _since(micros: float) -> str:
    return f"+{words.duration(micros / SECOND)}" if micros > 0 else "0"
