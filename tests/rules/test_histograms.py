from bisect import bisect_left

from hypothesis import given
from hypothesis import strategies as st

from queueops.rules import histograms

durations = st.lists(st.floats(0, 200_000), max_size=30)


@given(durations, durations)
def test_merging_histograms_is_the_same_as_counting_everything_at_once(some, others):
    assert histograms.merge(histograms.of(some), [], histograms.of(others)) == histograms.of(some + others)


@given(st.lists(st.floats(0, 80_000), min_size=1, max_size=30))
def test_the_estimated_median_lies_in_the_same_bin_as_the_true_one(samples):
    index = bisect_left(histograms.BOUNDS, sorted(samples)[(len(samples) - 1) // 2])
    low, high = (0, *histograms.BOUNDS)[index : index + 2]
    assert low <= histograms.quantile(histograms.of(samples), 0.5) <= high * (1 + 1e-9)


def test_no_samples_give_no_estimate():
    assert histograms.quantile(histograms.of([]), 0.95) is None
