import random
import string
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from queueops import Context
from queueops.context.inner import InnerContext
from queueops.rules.failures import messages
from queueops.rules.failures.causes import signature_of
from queueops.rules.failures.messages import ANY_WORD
from queueops.rules.secrets.masks import Mask

chance = random.Random(1)


def letters(count, among=string.ascii_lowercase):
    return "".join(chance.choices(among, k=count))


def charge(error):
    raise error


def refund(error):
    raise error


def signature(message, kind=ValueError, place=charge):
    with pytest.raises(kind) as raised:
        place(kind(message))
    return signature_of(raised.value, Mask())


def kinds(said):
    return set(messages.kinds(said).values())


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        (lambda n: f"order {n} is late by {n / 8 - 3} s", "order … is late by … s"),
        (lambda n: f"Shop {n + 400} is rate limited", "Shop … is rate limited"),
        (lambda n: f"No such customer: cus_{letters(14, string.ascii_letters + string.digits)}", "No such customer: …"),
        (lambda n: f"no page /users/{letters(4)}/orders", f"no page /users/{ANY_WORD}/orders"),
        (lambda n: f"no user {letters(5)}.b@example.com", "no user …"),
        (lambda n: f"GET https://example.com/{'a/' * n}?c=d failed", "GET https://example.com/… failed"),
        (lambda n: f"Missing ids {list(range(n + 1))}", "Missing ids […]"),
        (lambda n: f"no sku in {[f'SKU-{each}' for each in range(n + 1)]}", "no sku in ['…']"),
        (lambda n: f"lost {uuid.UUID(int=chance.getrandbits(128))} at 2030-01-31 12:00:{n:02}+00:00", "lost … at …"),
    ],
)
def test_ids_are_blanked_and_nothing_else(message, kind):
    assert kinds(map(message, range(100))) == {kind}


@pytest.mark.parametrize(
    "sentence",
    [
        "returned {} for order …",
        "HTTP Error {}: oh",
        "{} Client Error: no",
        "status_code={}",
        "[Errno {}] no",
        "error {}",
        "({}, b'… Message rejected')",
    ],
)
def test_codes_are_told_apart_however_many_they_are(sentence):
    statuses = [400, 401, 402, 403, 404, 405, 408, 409, 410, 413, 422, 429, 500, 502, 503, 504]
    found = kinds(sentence.format(status).replace("…", str(n)) for status in statuses for n in range(5))
    assert found == set(map(sentence.format, statuses))


def test_so_are_a_few_words_and_any_number_of_named_codes():
    assert kinds(["'email'", "'quantity'"]) == {"'email'", "'quantity'"}
    assert len(kinds(f"declined: card_{letter}" for letter in string.ascii_lowercase)) == 26


def test_so_are_names_that_have_digits():
    names = ["address_line1", "address_line2", "stripe_v2_token", "shop_order_user_id_3f2a9c1d_uniq"]
    assert kinds([*names, "order_12", "cache_user_profile_7"]) == {*names, "…"}


def test_the_length_of_an_id_does_not_move_the_cut_of_a_long_message():
    said = [f"Max retries with url: /v1/orders/{10**n} {'and so on ' * 40}[Errno 111] refused" for n in range(6)]
    [message] = {signature(each).message for each in said}
    assert message.endswith("[Errno 111] refused")


def test_what_varies_in_one_sentence_blanks_nothing_in_another_of_the_same_shape():
    found = kinds(["Rate limit hit: stripe", *(f"No such customer: {letters(5)}" for _ in range(20))])
    assert found == {"Rate limit hit: stripe", f"No such customer: {ANY_WORD}"}


@pytest.mark.parametrize(
    "sentences",
    [
        ("['Order … has no address']", "['Card of order … was reported stolen']"),
        ('{"error": "Order … is locked, try later"}', '{"error": "Order … was already refunded"}'),
        ("POST https://pay.example.com/… failed", "POST https://mail.example.com/… failed"),
        ("订单…支付超时", "客户…不存在"),
    ],
)
def test_sentences_in_quotes_or_without_spaces_and_hosts_are_told_apart(sentences):
    said = [each.replace("…", str(1000 + n)) for n in range(30) for each in sentences]
    assert kinds(said) == kinds([*said, *sentences]) == set(sentences)


@given(st.lists(st.text("ab1 '…:/", max_size=8), max_size=30))
def test_every_message_gets_a_kind_whatever_their_order(said):
    assert messages.kinds(said).keys() == set(said)
    assert messages.kinds(said) == messages.kinds(reversed(said))


def test_task_type_place_and_wording_each_make_another_cause():
    signatures = [signature("no"), signature("no", kind=OSError), signature("no", place=refund), signature("never")]
    assert len({each.fingerprint("pay") for each in signatures} | {signatures[0].fingerprint("mail")}) == 5


def test_an_exception_group_fails_as_the_first_error_inside_it():
    with pytest.raises(KeyError) as inner:
        charge(KeyError("email"))
    group = ExceptionGroup("unhandled errors in a TaskGroup", [ExceptionGroup("inner", [inner.value])])
    assert signature_of(group, Mask()) == signature("email", KeyError)


def test_the_place_of_an_error_that_the_context_raises_is_the_function_that_called_it():
    def misuse(error):
        Context(InnerContext.detached()).progress(float("nan"), 1)

    assert signature("", place=misuse).place == f"{__name__}.{misuse.__qualname__}"
