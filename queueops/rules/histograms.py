"""Durations as counts in fixed bins, which can be added across workers and over time."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import zip_longest

# Each bin's upper bound in seconds. One more bin takes whatever is longer.
BOUNDS = (
    *(0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30),
    *(60, 120, 300, 600, 1200, 1800, 3600, 7200, 21600, 86400),
)


def of(durations: Iterable[float]) -> list[int]:
    counts = [0] * (len(BOUNDS) + 1)
    for seconds in durations:
        counts[bisect_left(BOUNDS, seconds)] += 1
    return counts


def merge(*histograms: list[int]) -> list[int]:
    return [sum(counts) for counts in zip_longest(*histograms, fillvalue=0)]


def quantile(histogram: list[int], share: float) -> float | None:
    """Estimate the duration that ``share`` (0..1) of the samples stay under, or None if there are none."""
    rank = sum(histogram) * share
    for count, low, high in zip(histogram, (0, *BOUNDS), (*BOUNDS, BOUNDS[-1]), strict=False):
        if count and rank <= count:
            return low + (high - low) * rank / count
        rank -= count
    return None
