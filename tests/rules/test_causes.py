import pytest

from queueops.rules.causes import signature_of
from queueops.rules.masks import Mask


def charge(error):
    raise error


def refund(error):
    raise error


def fingerprint(message, kind=ValueError, place=charge, task="pay"):
    with pytest.raises(kind) as raised:
        place(kind(message))
    return signature_of(raised.value, Mask()).fingerprint(task)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("order 17 is late by 2.5 s", "order 90210 is late by 31 s"),
        ("no user ann@example.com", "no user bob.b@example.org"),
        ("GET https://example.com/a failed", "GET https://example.com/b?c=d failed"),
        ("unknown sku 'red'", "unknown sku 'blue'"),
        ("lost 3f2b8c1e-0000-4abc-8def-abcdefabcdef", "lost aaaaaaaa-1111-4bbb-9ccc-0123456789ab"),
    ],
)
def test_failures_that_differ_only_in_their_values_share_a_cause(one, other):
    assert fingerprint(one) == fingerprint(other)


def test_task_type_place_and_wording_each_make_another_cause():
    variants = [{}, {"task": "mail"}, {"kind": OSError}, {"place": refund}]
    assert len({fingerprint("declined", **variant) for variant in variants} | {fingerprint("expired")}) == 5
