"""Hide the secrets in a payload or result before it is shown."""

import functools
import json
import re
from collections.abc import Iterator
from typing import Any

from queueops.conf import config
from queueops.models import Job
from queueops.queries.search import as_stored

MASKED = "••••••"
_SHORTEST_SECRET = 6  # Anything shorter is as likely to be an innocent word or number.


def load(stored: str) -> Any:
    """Stored JSON as a value, or None where a row was damaged: one such job must not take a whole page down."""
    try:
        return json.loads(stored)
    except (ValueError, RecursionError):
        return None


def is_secret(field: str) -> bool:
    """Whether the name holds a word of ``QUEUEOPS["MASK"]``, however it is spelled: ``X-Api-Key``, ``resetToken``."""
    return _holds_any(field, config().mask)


@functools.lru_cache(maxsize=1024)
def _holds_any(field: str, words: tuple[str, ...]) -> bool:
    return any(_letters(word) in _letters(field) for word in words)


def mask(value: Any) -> Any:
    """A copy of a JSON value without the values of secret fields, at any depth."""
    if isinstance(value, dict):
        return {field: MASKED if is_secret(field) else mask(item) for field, item in value.items()}
    if isinstance(value, list):
        return [mask(item) for item in value]
    return value


def shown(value: Any, indent: int | None = None) -> str:
    """A JSON value as masked, readable JSON. A lone surrogate, which no page can carry, stays escaped."""
    return json.dumps(mask(value), indent=indent, ensure_ascii=False).encode(errors="backslashreplace").decode()


def scrub(text: str, payload: Any) -> str:
    """An error or log without the payload's secrets, since messages often quote their arguments."""
    for secret in _longest_first(payload) if text else ():
        text = text.replace(secret, MASKED)
    return text


def scrub_excerpt(excerpt: str, whole: str, payload: Any) -> str:
    """Like ``scrub``, for a text cut out of ``whole``, which may hold just the start or the end of a secret."""
    excerpt = scrub(excerpt, payload)
    for secret in _longest_first(payload) if excerpt else ():
        if secret in whole:
            excerpt = _without_starts_of(secret, excerpt)
            excerpt = _without_starts_of(secret[::-1], excerpt[::-1])[::-1]
    return excerpt


def is_visible(text: str, job: Job) -> bool:
    """Whether a search for the text may find the job: whether it is there with the job's secrets masked."""
    payload = load(job.payload)
    plain = "\n".join((job.task, job.key or "", scrub(job.error, payload)))
    stored = json.dumps(mask(payload), separators=(",", ":"))
    return text.casefold() in plain.casefold() or as_stored(text).lower() in stored.lower()


def detail(text: str, payload: Any, indent: int | None = None) -> str:
    """A result or a traceback. JSON that was cut to fit can no longer be masked, so it is withheld."""
    if (value := load(text)) is not None:
        return scrub(shown(value, indent), payload)
    return "A result too large to show." if text.startswith(("{", "[")) else scrub(text, payload)


def _longest_first(payload: Any) -> list[str]:
    secrets = (secret for secret in _secrets(payload, inside=False) if len(secret) >= _SHORTEST_SECRET)
    return sorted(secrets, key=len, reverse=True)


def _without_starts_of(secret: str, text: str) -> str:
    at = 0
    while (at := text.find(secret[:_SHORTEST_SECRET], at)) >= 0:
        length = _SHORTEST_SECRET
        while length < len(secret) and text.startswith(secret[length], at + length):
            length += 1
        text, at = text[:at] + MASKED + text[at + length :], at + len(MASKED)
    return text


def _secrets(value: Any, inside: bool) -> Iterator[str]:
    if isinstance(value, dict):
        for field, item in value.items():
            yield from _secrets(item, inside or is_secret(field))
    elif isinstance(value, list):
        for item in value:
            yield from _secrets(item, inside)
    elif inside:
        yield str(value)


def _letters(name: str) -> str:
    return re.sub(r"[-_ ]", "", name).casefold()
