"""Durations as counts in bins, which can be added across workers and over time.

There are two sets of bins: a few coarse ones, which are the buckets of the metrics, and fine ones for percentiles.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import zip_longest

# Each coarse bin's upper bound in seconds. One more bin takes whatever is longer.
BOUNDS = (
    *(0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30),
    *(60, 120, 300, 600, 1200, 1800, 3600, 7200, 21600, 86400),
)

Fine = Mapping[str, int]  # Bin "n" counts the durations nearest to _STEP ** n seconds. JSON needs the key as text.
_STEP = 1.1  # so that a percentile is within 5%
_SHORTEST = 0.0005


def of(durations: Iterable[float]) -> list[int]:
    counts = [0] * (len(BOUNDS) + 1)
    for seconds in durations:
        counts[bisect_left(BOUNDS, seconds)] += 1
    return counts


def merge(*histograms: list[int]) -> list[int]:
    return [sum(counts) for counts in zip_longest(*histograms, fillvalue=0)]


def fine_of(durations: Iterable[float]) -> Fine:
    return {str(number): count for number, count in Counter(map(_fine_bin, durations)).items()}


def merge_fine(*histograms: Fine) -> Fine:
    merged = dict(histograms[0]) if histograms else {}
    for histogram in histograms[1:]:
        for number, count in histogram.items():
            merged[number] = merged.get(number, 0) + count
    return merged


def quantile(histogram: Fine, share: float) -> float | None:
    """The duration that ``share`` (0..1) of the samples do not exceed, or None if there are none."""
    rank = sum(histogram.values()) * share
    for number in sorted(histogram, key=int):
        rank -= histogram[number]
        if rank <= 0:
            return _STEP ** int(number)
    return None


def _fine_bin(seconds: float) -> int:
    return round(math.log(seconds if seconds > _SHORTEST else _SHORTEST, _STEP))
