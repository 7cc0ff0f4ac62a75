"""Sort error messages into kinds, by two rules.

1. Ids and numbers are blanked, so "No such customer: cus_a81Kf" is "No such customer: …". Error codes are kept.
2. Many messages that differ in one word only, as in a user's name, are one kind: "No user ∗".
"""  # noqa: RUF002

import functools
import re
from collections import Counter
from collections.abc import Iterable
from http import HTTPStatus

BLANK = "…"
ANY_WORD = "\N{ASTERISK OPERATOR}"
MOST_VARIANTS = 12  # messages that differ in one word only, and are still told apart

_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese put no space before a number.
_LETTERS = rf"[^\W{_UNSPACED}]+"
_WORD = re.compile(rf"{_LETTERS}(?:[-.@+]+{_LETTERS})*|{BLANK}|{ANY_WORD}")
_URL_PATH = re.compile(r"""(://[^/?\s'"]*)[/?][^\s'"]*""")
_ID = re.compile(
    r"""
    \d | @
    | ^[a-f]{8,}$                          # hexadecimal
    | ^[a-z]+_(?=\w*[A-Z])\w{8,}$          # as Stripe writes them
    | ^(?=.{10})(?=.*[A-Z]{2}).*[a-z][A-Z].*[a-z][A-Z]  # random letters
    """,
    re.VERBOSE,
)
_NAME_WITH_DIGITS = re.compile(
    r"""
    [a-z]{4,}(_[a-z]+)*_(v|[a-z]{3,5})\d(_[a-z]+)*      # address_line1
    | [a-z_]+_[0-9a-f]{8}_(uniq|idx|like|pk|check|fk\w*)  # a constraint, as Django names them
    """,
    re.VERBOSE,
)
_RUN_OF_BLANKS = re.compile(rf"""[-+]*{BLANK}(?:['"]?[-+:,./ ]{{1,2}}['"]?{BLANK})*[-=]*""")  # a time, or a list
_BEFORE_A_CODE = re.compile(r"""(?<![a-z])(code|errno|error|status)['"]?[ :=]*['"(]?$""", re.IGNORECASE)
_BEFORE_A_STATUS = re.compile(r"\b(answered|http|responded|returned)( with)? $", re.IGNORECASE)
_STATUSES = {str(status.value): status.phrase for status in HTTPStatus}
_CODE = re.compile(r"\d+|[a-z]+(_[a-z]+)+|[A-Z]+(_[A-Z]+)+")


def kinds(messages: Iterable[str]) -> dict[str, str]:
    """The kind of each message. Their order makes no difference, and a kind is its own kind."""
    blanked = {message: without_ids(message) for message in messages}
    texts = set(blanked.values())
    variants: Counter[str] = Counter()
    for text in texts:
        variants.update(_with_any_word(text))
    wide = {pattern for pattern, count in variants.items() if count > MOST_VARIANTS or pattern in texts}
    return {message: min(wide & _with_any_word(text), default=text) for message, text in blanked.items()}


@functools.lru_cache(2_000)
def without_ids(message: str) -> str:
    text = _URL_PATH.sub(rf"\1/{BLANK}", message)  # The host stays, since it says which service has failed.
    text = _WORD.sub(lambda word: BLANK if _is_id(word) else word[0], text)
    return _RUN_OF_BLANKS.sub(BLANK, text)


def _is_id(word: re.Match[str]) -> bool:
    if not _ID.search(word[0]) or _NAME_WITH_DIGITS.fullmatch(word[0]):
        return False
    return not _is_error_code(word)


def _is_error_code(word: re.Match[str]) -> bool:
    """Whether a number is an error code. Only the words around it can tell: "Shop 404" is no missing page."""
    before = word.string[: word.start()]
    after = word.string[word.end() :].lstrip(": ")
    leads_a_reply = before.endswith("(") and after.startswith((", b'", ", '", ', b"', ', "'))  # as SMTP and MySQL say
    if word[0].isdigit() and len(word[0]) <= 5 and (leads_a_reply or _BEFORE_A_CODE.search(before)):
        return True
    if word[0] not in _STATUSES:
        return False
    return bool(_BEFORE_A_STATUS.search(before)) or after.startswith((_STATUSES[word[0]], "Client ", "Server "))


@functools.lru_cache(2_000)
def _with_any_word(text: str) -> frozenset[str]:
    """The text with each of its words left open in turn. A code, such as 503 or card_declined, never is."""
    words = [word for word in _WORD.finditer(text) if not _CODE.fullmatch(word[0])]
    return frozenset(text[: word.start()] + ANY_WORD + text[word.end() :] for word in words)
