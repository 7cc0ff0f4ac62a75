import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from queueops.rules import histograms

durations = st.lists(st.floats(0, 200_000), max_size=30)


@given(durations, durations)
def test_merging_histograms_is_the_same_as_counting_everything_at_once(some, others):
    assert histograms.merge(histograms.of(some), [], histograms.of(others)) == histograms.of(some + others)


@given(st.lists(st.floats(0.001, 10**7), min_size=1, max_size=30), st.sampled_from([0.5, 0.95]))
def test_a_percentile_is_within_5_percent_of_the_true_one(samples, share):
    true = sorted(samples)[math.ceil(len(samples) * share) - 1]
    merged = histograms.merge_fine(histograms.fine_of(samples[:3]), histograms.fine_of(samples[3:]))
    assert histograms.quantile(merged, share) == pytest.approx(true, rel=0.05)


def test_no_samples_give_no_estimate():
    assert histograms.quantile(histograms.fine_of([]), 0.95) is None
