from hypothesis import given
from hypothesis import strategies as st

from queueops.rules.text import storable


@given(st.text(st.characters() | st.sampled_from("\0\ud800\udfff"), max_size=80), st.integers(20, 60))
def test_any_text_becomes_valid_utf8_within_the_limit(text, limit):
    stored = storable(text, limit)
    assert stored.encode().decode() == stored
    assert len(stored) <= limit and "\0" not in stored


def test_long_text_keeps_its_head_and_tail():
    stored = storable("head" + "x" * 1000 + "tail", 100)
    assert (stored[:4], stored[-4:], len(stored)) == ("head", "tail", 100)
