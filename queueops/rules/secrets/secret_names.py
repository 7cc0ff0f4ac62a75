"""Tell from the name of a field whether its value is a secret.

The defaults hold all that Django's error reports and Sentry hide.
"""

import functools
import re
from enum import IntEnum

# Words that count wherever they stand in a name, as in `PGPASSWORD` or `csrfmiddlewaretoken`.
_ANYWHERE = (
    *("password", "passwd", "passphrase", "passcode", "secret", "token", "credential", "authorization", "signature"),
    *("apikey", "accesskey", "privatekey", "signingkey", "sshkey", "encryptionkey", "webhookurl"),
    *("cookie", "csrf", "xsrf", "sessionid", "sessid", "symfony"),
    *("cardnumber", "creditcard", "cvv", "cvc"),
    *("ipaddress", "remoteaddr", "xforwardedfor", "xrealip"),
)
# Words that count only when they stand alone: `author`, `passenger` and `keyword` hold none.
_AS_A_WORD = frozenset(
    {"api", "auth", "bearer", "dsn", "identity", "jwt", "key", "keys", "oauth", "otp", "pass", "pin", "pwd"}
    | {"saml", "session", "sid", "sso"}
)
_EVERYDAY = re.compile(
    r"\b(cache|foreign|idempotency|natural|object|partition|primary|public|s|sort|unique) keys?$"  # "s" is of s3_key
    r"|\b(date|endpoint|host|time|timeout|url)$"
)
_LOOKALIKES = re.compile(r"tokeni[sz]|secretar")

# A name that ends or begins with one of these words only says something about a secret: `token_type`, `max_tokens`.
_DESCRIBING_ENDS = frozenset(
    {"at", "count", "expires", "expiry", "format", "id", "ids", "kind", "length", "limit", "method", "name", "size"}
    | {"ttl", "type", "used", "version"}
)
_COUNTING_STARTS = frozenset({"completion", "input", "max", "min", "n", "num", "output", "prompt", "total"})

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


class Secrecy(IntEnum):
    NONE = 0
    LIKELY = 1  # by a short word, such as `session`
    CERTAIN = 2


def is_secret(name: str, chosen: tuple[str, ...] = ()) -> bool:
    return secrecy(name, chosen) > Secrecy.NONE


@functools.lru_cache(maxsize=4096)
def secrecy(name: str, chosen: tuple[str, ...] = ()) -> Secrecy:
    """How surely a name stands for a secret, however it is spelled: ``X-Api-Key``, ``resetToken``.

    The ``chosen`` words count anywhere in the name. One that begins with "!" is a whole name that is no secret.
    """
    letters = _letters(name)
    added = [_letters(word) for word in chosen if not word.startswith("!")]
    if any(word in letters for word in added if word not in _ANYWHERE):
        return Secrecy.CERTAIN
    words = [word.lower() for word in _WORD.findall(name)]
    if not words or _only_describes(words) or f"!{letters}" in map(_letters, chosen):
        return Secrecy.NONE
    letters = _LOOKALIKES.sub("", letters)
    if any(word in letters for word in _ANYWHERE):
        return Secrecy.CERTAIN
    if _AS_A_WORD.isdisjoint(words) or _EVERYDAY.search(" ".join(words)):
        return Secrecy.NONE
    return Secrecy.LIKELY


def _only_describes(words: list[str]) -> bool:
    if words[-2:] == ["session", "id"]:  # Whoever has this id is logged in.
        return False
    is_a_count = words[0] in _COUNTING_STARTS and words[-1].endswith("s")
    return is_a_count or words[-1] in _DESCRIBING_ENDS


def _letters(name: str) -> str:
    return re.sub(r"[-_. ]", "", name).casefold()
