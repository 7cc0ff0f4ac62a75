from hypothesis import given
from hypothesis import strategies as st

from queueops.rules.text import ERROR_LIMIT, storable, traceback_of


class Unprintable(Exception):
    def __str__(self):
        raise SystemExit


def caught(error):
    try:
        raise error
    except BaseException as raised:
        return raised


@given(st.text(st.characters() | st.sampled_from("\0\ud800\udfff"), max_size=80), st.integers(20, 60))
def test_any_text_becomes_valid_utf8_within_the_limit(text, limit):
    stored = storable(text, limit)
    assert stored.encode().decode() == stored
    assert len(stored) <= limit and "\0" not in stored


def test_long_text_keeps_its_head_and_tail():
    stored = storable("head" + "x" * 1000 + "tail", 100)
    assert (stored[:4], stored[-4:], len(stored)) == ("head", "tail", 100)


def test_a_huge_message_does_not_push_out_the_type_or_the_frames():
    text = traceback_of(caught(KeyError("x" * 5_000_000)))
    assert "in caught" in text and "KeyError" in text and len(text) <= ERROR_LIMIT


def test_an_exception_that_cannot_be_printed_is_still_named():
    assert "Unprintable" in traceback_of(caught(Unprintable()))
