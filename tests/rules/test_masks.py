import reprlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from queueops.rules.secrets.masks import MASKED, Mask
from queueops.rules.text import CUT, storable
from tests.dashboard.leaky import OPAQUE, WAYS

WORDS = ("password", "token", "api_key")
TOKEN = "".join(f"z{number}" for number in range(200))


def mask_of(secret):
    return Mask([[], {"password": secret}], WORDS)


def test_secret_fields_are_masked_at_any_depth_and_in_any_spelling():
    value = {"user": "ann", "headers": [{"X-Api-Key": "k", "Accept": "*"}], "resetToken": {"a": 1}}
    masked = {"user": "ann", "headers": [{"X-Api-Key": MASKED, "Accept": "*"}], "resetToken": MASKED}
    assert Mask(None, WORDS).value(value) == masked


def test_a_secret_is_masked_where_another_argument_repeats_it():
    mask = Mask([["ann", 12345678], {"url": "/?pin=12345678", "again": 12345678, "n": 7}], WORDS, ["user", "token"])
    assert mask.payload == [["ann", MASKED], {"url": f"/?pin={MASKED}", "again": MASKED, "n": 7}]


@given(st.text(max_size=8), st.sampled_from([way for way in WAYS if way not in OPAQUE]))
def test_a_secret_is_masked_in_each_ordinary_encoding(middle, way):
    secret = f"qzx{middle}xzq"
    masked = mask_of(secret).text(f"before {way(secret)} after")
    assert "qzx" not in masked and "xzq" not in masked
    assert masked.startswith("before ") and masked.endswith(" after")


@given(st.integers(0, len(TOKEN) - 12), st.integers(12, 300))
def test_so_is_any_twelve_characters_of_it(start, length):
    assert mask_of(TOKEN).text(f"<{TOKEN[start : start + length]}>") == f"<{MASKED}>"
    assert "z" not in mask_of(TOKEN).text(reprlib.repr(TOKEN))


def test_among_very_many_secrets_each_is_found_whole_and_by_its_start():
    tokens = [f"{number:04}{TOKEN[:150]}" for number in range(500)]
    assert mask_of(tokens).text(f"{tokens[7]}, {tokens[400][:40]}") == f"{MASKED}, {MASKED}"


def test_a_stub_beside_a_cut_is_masked():
    cut = storable(f"<{TOKEN}>", len(CUT) + 12)
    assert mask_of(TOKEN).text(cut) == f"<{MASKED}{CUT}{MASKED}>"


def test_masking_comes_before_cutting():
    assert mask_of(TOKEN).cut(f"refused {TOKEN}, twice", 30) == f"refused {MASKED}, twice"


def test_a_tiny_secret_is_masked_behind_its_name_and_nowhere_else():
    for text in ("no: {'password': '73'}", "no: password: 73", "/?password=73&a=1", r'"{\"password\":73}"'):
        assert mask_of("73").text(f"order=73 {text}") == f"order=73 {text.replace('73', MASKED)}"
    assert mask_of("73").text("password: no") == "password: no"


@pytest.mark.parametrize("secret", ["737", "4821", "ab3de", "a'b c"])
def test_a_short_secret_is_masked_as_a_word_of_its_own(secret):
    assert mask_of(secret).text(f"refused {secret!r}, not x{secret}y").count(MASKED) == 1


SECRET_NAMES = """
    private_key passphrase card_number API_KEY auth TOKEN key SECRET_KEY pass signature HTTP_COOKIE stripe_api
    passwd apikey credentials mysql_pwd privatekey session csrftoken sessionid session_id x_csrftoken x_forwarded_for
    set_cookie authorization aiohttp_session connect.sid _csrf PHPSESSID symfony XSRF-TOKEN x_real_ip ip_address
    remote_addr jwt bearer sso saml identity PGPASSWORD password2 accessToken tokens cvv input_password
"""
INNOCENT_NAMES = """
    token_type max_tokens prompt_tokens tokenizer author passenger keyword monkey capital secretary secret_id
    api_version token_expires_at inside sort_key idempotency_key s3_key api_url session_date
"""


def test_what_django_and_sentry_hide_is_hidden_and_what_only_sounds_like_it_is_not():
    assert [name for name in SECRET_NAMES.split() if Mask().value({name: "x"}) != {name: MASKED}] == []
    for name in INNOCENT_NAMES.split():
        mask = Mask([[], {name: "some-value"}], WORDS)
        assert (mask.payload, mask.text("bad some-value")) == ([[], {name: "some-value"}], "bad some-value")


def test_the_password_and_the_secret_parameters_of_a_url_are_secrets():
    mask = Mask([["postgres://ann:p%40ssw0rd@db/shop", "https://x.test/?page=200&token=t0ken-123"], {}])
    assert mask.payload[0] == [f"postgres://ann:{MASKED}@db/shop", f"https://x.test/?page=200&token={MASKED}"]
    assert mask.text("p@ssw0rd and t0ken-123 refused") == f"{MASKED} and {MASKED} refused"
    assert (
        Mask().text("no amqp://:un@known@mq:5672/ or http://x:80/a@b")
        == f"no amqp://:{MASKED}@mq:5672/ or http://x:80/a@b"
    )


@pytest.mark.parametrize(
    "given",
    [
        "https://x.test/cb#access_token=hunter-two",
        "postgres://ann:hunter-two/x@db/shop",
        "user=ann&password=hunter-two",
        '{"password": "hunter-two"}',
        [["Accept", "*"], ["Authorization", "Bearer hunter-two"]],
    ],
)
def test_so_are_secrets_in_the_other_usual_shapes_of_a_request(given):
    assert "hunter" not in str(Mask([[], {"request": given}]).payload)


def test_the_ordinary_values_in_a_session_stay_in_errors_and_a_name_can_be_exempted():
    mask = Mask([[], {"session": {"user": 500, "last": "failed", "blob": "a1b2c3d4e5"}, "token": None}])
    assert mask.text("500 failed a1b2c3d4e5") == f"500 failed {MASKED}"
    assert mask.payload == [[], {"session": MASKED, "token": None}]
    assert Mask().text("http://localhost:8000?to=ann@example.com") == "http://localhost:8000?to=ann@example.com"
    assert Mask(words=("!key",)).value({"Key": "a", "api_key": "b"}) == {"Key": "a", "api_key": MASKED}


def test_innocent_text_is_kept():
    assert mask_of("connection-42").text("connection lost") == "connection lost"
    assert mask_of(True).text("True or False") == "True or False"
    assert mask_of(128000).text("order 91280007, of 128000") == f"order 91280007, of {MASKED}"
    hook = mask_of("https://hooks.example.com/T0K3N-0123456789")
    assert hook.text("https://hooks.example.com/status") == "https://hooks.example.com/status"
    assert hook.text("url: /T0K3N-0123456789") == f"url: /{MASKED}"


def test_credentials_are_masked_without_their_scheme():
    assert mask_of("Bearer tokQ2vLp7").text("bad token tokQ2vLp7") == f"bad token {MASKED}"


def test_a_damaged_payload_has_no_secrets():
    for payload in (None, [], [7, 7], "text"):
        assert Mask(payload, WORDS, ["token"]).text("some text") == "some text"
