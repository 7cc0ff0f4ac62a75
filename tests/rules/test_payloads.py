import collections
import datetime
import decimal
import enum
import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from queueops.exceptions import InvalidJob
from queueops.rules.arguments import payloads
from tests.support.shop.models import Entry

scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=12)


def digest(value):
    return payloads.digest(payloads.encode_call([], {"value": value}))


def with_keys_reversed(value):
    if isinstance(value, dict):
        return {key: with_keys_reversed(value[key]) for key in reversed(value)}
    return [with_keys_reversed(item) for item in value] if isinstance(value, list) else value


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@given(values)
def test_an_accepted_value_comes_back_exactly_from_ascii_text(value):
    text = payloads.encode_result(value)
    assert text.isascii() and "\0" not in text
    assert repr(json.loads(text)) == repr(value)


@given(values)
def test_the_order_of_keys_does_not_change_the_digest(value):
    assert digest(value) == digest(with_keys_reversed(value))


def test_values_that_python_calls_equal_have_different_digests():
    alike = [1, 1.0, True, "1", [1], 0, 0.0, -0.0, False, None, "", [], {}]
    assert len({digest(value) for value in alike}) == len(alike)


@pytest.mark.parametrize(
    ("value", "hint"),
    [
        (float("nan"), "pass None"),
        (float("-inf"), "pass None"),
        ({1}, "sorted"),
        (b"x", "base64"),
        ({1: "x"}, "str(key)"),
        (datetime.date(2030, 1, 1), "isoformat"),
        (datetime.timedelta(1), "total_seconds"),
        (decimal.Decimal("1.10"), "str(value)"),
        (collections.Counter("ab"), "dict(value)"),
        (Entry(text="x"), "primary key"),
        ("\ud83d" + "\ude00", "surrogates"),
    ],
    ids=ascii,
)
def test_a_value_that_json_would_change_is_refused_with_its_path_and_a_hint(value, hint):
    with pytest.raises(InvalidJob) as refusal:
        payloads.encode_call([], {"order": {"lines": [0, value]}})
    assert "kwargs['order']['lines'][1]" in str(refusal.value)
    assert hint in str(refusal.value)


def test_a_cycle_is_refused_but_a_shared_value_is_not():
    shared = [1]
    assert payloads.encode_result([shared, shared]) == "[[1],[1]]"
    shared.append(shared)
    with pytest.raises(InvalidJob, match=r"result\[1\] contains itself"):
        payloads.encode_result(shared)


def test_tuples_and_subclasses_of_str_and_int_are_normalised():
    colour, level = enum.StrEnum("Colour", "red"), enum.IntEnum("Level", "low")
    assert payloads.encode_result((colour.red, level.low, {colour.red: ()})) == '["red",1,{"red":[]}]'


def test_the_limits_on_size_and_depth_are_exact_and_named():
    assert len(payloads.encode_result("x" * (2**20 - 2))) == 2**20
    assert json.loads(payloads.encode_result(nested(64))) == nested(64)
    with pytest.raises(InvalidJob, match="1 MiB"):
        payloads.encode_result("x" * (2**20 - 1))
    with pytest.raises(InvalidJob, match="64 levels"):
        payloads.encode_result(nested(65))


def test_an_integer_too_long_to_print_is_refused():
    with pytest.raises(InvalidJob, match="digits"):
        payloads.encode_result(10**5000)


def doubled(value, times):
    return doubled([value, value], times - 1) if times else value


@pytest.mark.parametrize(
    "vast",
    [
        lambda: ["x" * 60_000] * 20_000,
        lambda: [{"é" * 60_000: 0}] * 20_000,
        lambda: [10**4000] * 20_000,
        lambda: doubled([], 40),
    ],
    ids=["strings", "keys", "integers", "lists"],
)
def test_a_value_that_is_small_in_memory_but_vast_as_json_is_refused_before_it_is_encoded(vast, monkeypatch):
    monkeypatch.setattr(payloads, "_dumps", lambda value: pytest.fail("It reached the encoder."))
    monkeypatch.setattr(payloads, "MAX_BYTES", 2**16)
    for encode in (
        payloads.encode_result,
        lambda v: payloads.encode_call([v], {}),
        lambda v: payloads.check_size("", v),
    ):
        with pytest.raises(InvalidJob, match="over the limit"):
            encode(vast())


@given(values)
def test_counting_on_the_way_refuses_nothing_that_fits(value):
    with mock.patch.object(payloads, "MAX_BYTES", len(payloads.encode_result(value))):
        payloads.encode_result(value)
        payloads.check_size("result", value)
