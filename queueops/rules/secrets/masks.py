"""Find a job's secrets, and keep them out of what is shown of it and of the texts that it produces."""

import functools
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import unquote

from queueops.rules.arguments.payloads import LISTED_SECRETS
from queueops.rules.secrets.scrubbing import MASKED as MASKED
from queueops.rules.secrets.scrubbing import SHORTEST_WORD, Scrubber
from queueops.rules.secrets.secret_names import Secrecy, is_secret, secrecy
from queueops.rules.text import storable

# A name and a tiny value, as in pin=42 or {'pin': '42'}. A value that is itself a name is left for the next match.
_TINY_FIELD = re.compile(r"""(?<![\w-])([\w-]+)(["'\\]*[:=] ?["'\\]*)(\w{1,2})\b(?!["'\\]*[:=])""")
# The password of postgres://user:password@host. People leave an @ or a / in it unescaped.
# Digits before a path are a port.
_URL_PASSWORD = re.compile(r"""(://[^\s/:@"']{0,256}:)(?!\d*[/?#])([^\s/"]{1,1024}(?=@)|[^\s"@]{1,1024}(?=@))""")
_PARAMETER = re.compile(r"""(?:^|[?&#])([\w.-]{1,100})=([^\s&#"'<>]+)""")  # of a URL or a form
_MOST_LEARNED = 1_000  # values with secrets; a handler may read a million results
_SHORTEST_LIKELY = 8  # Of all that a field such as `session` holds, a shorter value is an ordinary word or number.


def load(stored: str) -> Any:
    """Stored JSON as a value, or None where a row was damaged: one such job must not take a whole page down."""
    try:
        return json.loads(stored)
    except (ValueError, RecursionError):
        return None


class Mask:
    """Hides the secrets of one job.

    A value is a secret if the name of its field or parameter says so, or if the job's meta lists it.
    ``words`` are those of the setting ``MASK``.
    """

    def __init__(
        self, payload: Any = None, words: tuple[str, ...] = (), parameters: Sequence[str] = (), meta: Any = None
    ) -> None:
        self._payload = payload
        self._words = words
        self._meta = dict(meta) if isinstance(meta, dict) else {}
        self._listed: list[str] = self._meta.pop(LISTED_SECRETS, [])
        self._secret_places = {place: name for place, name in enumerate(parameters) if is_secret(name, words)}
        self._learned: tuple[Scrubber, ...] = ()

    @property
    def payload(self) -> Any:
        match self._payload:
            case [list(args), kwargs]:
                args = [MASKED if place in self._secret_places else arg for place, arg in enumerate(args)]
                return self.value([args, kwargs])
        return None

    @property
    def meta(self) -> Any:
        return self.value(self._meta)

    @property
    def has_secrets(self) -> bool:
        return bool(self._learned or self._own.secrets)

    @functools.cached_property
    def secrets(self) -> frozenset[str]:
        return self._own.secrets | self.learned

    @functools.cached_property
    def learned(self) -> frozenset[str]:
        """The secrets that the mask has from ``knowing``, which are not in the job's row."""
        return frozenset().union(*(each.secrets for each in self._learned))

    def knowing(self, value: Any, name: str = "") -> "Mask":
        """A mask that also hides the secrets of this JSON value.

        A plain value goes by the last word of its step's ``name``: "fetch token" gives one, and "mail token link" none.
        """
        if not isinstance(value, dict | list):
            value = {name.rpartition(" ")[2]: value}
        return self.knowing_secrets(self._secrets_of(value))

    def knowing_secrets(self, secrets: frozenset[str]) -> "Mask":
        if not secrets or secrets <= self.secrets:
            return self
        wider = Mask(self._payload, self._words, meta=self._meta)
        wider._secret_places = self._secret_places
        wider._own = self._own
        learned = (*self._learned, Scrubber(secrets - self.secrets))
        wider._learned = learned[-_MOST_LEARNED:]
        return wider

    def secrets_in(self, text: str) -> set[str]:
        """The secrets that the text gives away."""
        if not self.has_secrets or self._scrubbed(text) == text:
            return set()
        whole = {secret for secret in self.secrets if len(secret) >= SHORTEST_WORD and secret in text}
        rest = Scrubber(whole).scrub(text)
        if self._scrubbed(rest) == rest:
            return whole
        return whole | {secret for secret in self.secrets - whole if Scrubber([secret]).scrub(rest) != rest}

    def value(self, value: Any) -> Any:
        """A copy of a JSON value without its own secret fields, at any depth, and without the job's secrets."""
        if isinstance(value, dict):
            return {self.text(name): self._field(name, item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if isinstance(value, bool | None):
            return value
        masked = self.text(str(value))
        return value if masked == str(value) else masked

    def _field(self, name: str, value: Any) -> Any:
        """A field's value, masked. None and booleans stay: that a secret is missing is worth knowing, and no secret."""
        if is_secret(name, self._words) and not isinstance(value, bool | None):
            return MASKED
        return self.value(value)

    def text(self, text: str) -> str:
        if self.has_secrets:
            text = self._scrubbed(text)
        if self._tiny_secrets:
            text = _TINY_FIELD.sub(self._without_tiny_value, text)
        return _URL_PASSWORD.sub(rf"\1{MASKED}", text) if "://" in text else text

    def cut(self, text: str, limit: int) -> str:
        """The text, masked and storable. A huge text is roughly cut first, so that masking stays quick."""
        if len(text) > limit:
            text = storable(text, limit + 100_000)
        return storable(self.text(text), limit)

    @functools.cached_property
    def _own(self) -> Scrubber:
        given = [self._payload, self._meta]
        match self._payload:
            case [list(args), _]:
                given += [{name: args[place]} for place, name in self._secret_places.items() if place < len(args)]
        return Scrubber(self._secrets_of(given).union(self._listed))

    def _scrubbed(self, text: str) -> str:
        for scrubber in (self._own, *self._learned):
            text = scrubber.scrub(text)
        return text

    @functools.cached_property
    def _tiny_secrets(self) -> set[str]:
        return {secret for secret in self.secrets if len(secret) < SHORTEST_WORD}

    def _without_tiny_value(self, field: re.Match[str]) -> str:
        """Mask a match of ``_TINY_FIELD``. Only the name in front of a tiny secret tells it from an innocent word."""
        name, between, value = field.groups()
        if value in self._tiny_secrets and is_secret(name, self._words):
            return name + between + MASKED
        return field[0]

    def _secrets_of(self, value: Any) -> frozenset[str]:
        found = frozenset(filter(None, self._walk([value], shortest=math.inf)))
        # The credentials of "Bearer abc123" are printed without their scheme too.
        matches = (re.fullmatch(r"\w+ (\S{6,})", secret) for secret in found)
        return found | {match[1] for match in matches if match}

    def _walk(self, values: Iterable[Any], shortest: float) -> Iterator[str]:
        """The secrets in some JSON values, at any depth.

        ``shortest`` is how long a value must be to count as a secret here. Outside any secret field, it is infinite.
        """
        for value in values:
            if isinstance(value, dict):
                yield from self._in_fields(value.items(), shortest)
            elif isinstance(value, list) and value and all(map(_is_header, value)):
                yield from self._in_fields(value, shortest)
            elif isinstance(value, list):
                yield from self._walk(value, shortest)
            elif not isinstance(value, bool | None):
                if len(str(value)) >= shortest:
                    yield str(value)
                if isinstance(value, str):
                    yield from self._in_text(value)

    def _in_fields(self, fields: Iterable[Sequence[Any]], shortest: float) -> Iterator[str]:
        for name, value in fields:
            match secrecy(name, self._words):
                case Secrecy.NONE:
                    yield from self._walk([value], shortest)
                case Secrecy.LIKELY if isinstance(value, dict):
                    yield from self._walk([value], min(shortest, _SHORTEST_LIKELY))
                case _:
                    yield from self._walk([value], 0)

    def _in_text(self, text: str) -> Iterator[str]:
        """The secrets in a URL, or in the body of a form or a JSON request."""
        if text.startswith('{"'):
            yield from self._walk([load(text)], math.inf)
        found = [password for _, password in _URL_PASSWORD.findall(text)] if "://" in text else []
        if "=" in text:
            found += [value for name, value in _PARAMETER.findall(text) if is_secret(name, self._words)]
        yield from found
        yield from map(unquote, found)


def _is_header(item: Any) -> bool:
    """Whether the item is a name and a value, such as ``["Authorization", "Bearer abc123"]``."""
    return isinstance(item, list) and len(item) == 2 and isinstance(item[0], str) and isinstance(item[1], str)
