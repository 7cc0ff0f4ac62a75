import pytest

from queueops import InvalidJob
from queueops.rules.secrets.masks import MASKED, Mask
from queueops.rules.secrets.unmasking import restored

ANN, BOB = {"user": "ann", "password": "ann-secret"}, {"user": "bob", "password": "bob-secret"}
REAL = {"logins": [ANN, BOB], "token": {"id": 7}, "url": "/in?as=ann-secret", "page": 1}
SHOWN = Mask([[], REAL], ("password", "token")).payload[1]
SHOWN_ANN, SHOWN_BOB = SHOWN["logins"]


@pytest.mark.parametrize(
    ("edit", "result"),
    [
        ({}, {}),
        ({"page": 2, "more": True}, {"page": 2, "more": True}),
        ({"token": "new"}, {"token": "new"}),
        ({"logins": [SHOWN_BOB]}, {"logins": [BOB]}),
        ({"logins": [SHOWN_BOB, SHOWN_ANN]}, {"logins": [BOB, ANN]}),
        ({"logins": [SHOWN_ANN | {"port": 1}, SHOWN_BOB]}, {"logins": [ANN | {"port": 1}, BOB]}),
    ],
)
def test_what_is_left_masked_gets_its_own_secret_back(edit, result):
    assert restored(SHOWN | edit, SHOWN, REAL, "kwargs") == REAL | result


@pytest.mark.parametrize(
    ("edit", "place"),
    [
        ({"copy": MASKED}, "['copy']"),
        ({"url": f"/out?as={MASKED}"}, "['url']"),
        ({"logins": [SHOWN_BOB | {"port": 1}]}, "['logins'][0]"),
        ({"logins": [SHOWN_BOB, SHOWN_ANN | {"port": 1}]}, "['logins'][1]"),
    ],
)
def test_a_mask_whose_secret_is_in_doubt_is_refused(edit, place):
    with pytest.raises(InvalidJob) as refusal:
        restored(SHOWN | edit, SHOWN, REAL, "kwargs")
    assert str(refusal.value).startswith(f"kwargs{place} holds")
