"""Find a job's secrets, and keep them out of what is shown of it and of the texts that it produces."""

import functools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import unquote

from queueops.rules.payloads import LISTED_SECRETS
from queueops.rules.scrubbing import MASKED as MASKED
from queueops.rules.scrubbing import SHORTEST_WORD, Scrubber
from queueops.rules.secret_names import is_secret
from queueops.rules.text import storable

# A name and a tiny value, as in pin=42 or {'pin': '42'}. A value that is itself a name is left for the next match.
_TINY_FIELD = re.compile(r"""(?<![\w-])([\w-]+)(["'\\]*[:=] ?["'\\]*)(\w{1,2})\b(?!["'\\]*[:=])""")
# The password of postgres://user:password@host. People leave an @ in it unescaped, so it runs to the last one.
_URL_PASSWORD = re.compile(r"""(://[^\s/:@"']{0,256}:)([^\s/"]{1,1024})(?=@)""")
_URL_PARAMETER = re.compile(r"""[?&]([\w.-]{1,100})=([^\s&#"'<>]+)""")


def load(stored: str) -> Any:
    """Stored JSON as a value, or None where a row was damaged: one such job must not take a whole page down."""
    try:
        return json.loads(stored)
    except (ValueError, RecursionError):
        return None


class Mask:
    """Of one job. A value is a secret if the name of its field or parameter says so, or if the job's meta lists it.

    ``words`` are those that mark a name as secret, beside the default ones.
    """

    def __init__(
        self, payload: Any = None, words: tuple[str, ...] = (), parameters: Sequence[str] = (), meta: Any = None
    ) -> None:
        self._payload, self._words = payload, words
        self._meta = dict(meta) if isinstance(meta, dict) else {}
        self._listed: list[str] = self._meta.pop(LISTED_SECRETS, [])
        self._secret_places = {place for place, name in enumerate(parameters) if is_secret(name, words)}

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

    @functools.cached_property
    def secrets(self) -> frozenset[str]:
        given = [self._payload, self._meta]
        match self._payload:
            case [list(args), _]:
                given.append({"secret": [arg for place, arg in enumerate(args) if place in self._secret_places]})
        return self._secrets_of(given).union(self._listed)

    def knowing(self, value: Any) -> "Mask":
        """A mask that also hides the secrets of this JSON value. It is this very one if there are no new ones."""
        new = self._secrets_of(value)
        if not new or new <= self.secrets:
            return self
        wider = Mask(self._payload, self._words, meta=self._meta)
        wider._secret_places = self._secret_places
        wider.secrets = self.secrets | new
        return wider

    def secrets_in(self, text: str) -> set[str]:
        """Those that the text gives away."""
        if not self.secrets or self._scrubber.scrub(text) == text:
            return set()
        whole = {secret for secret in self.secrets if len(secret) >= SHORTEST_WORD and secret in text}
        rest = Scrubber(whole).scrub(text)
        if self._scrubber.scrub(rest) == rest:
            return whole
        return whole | {secret for secret in self.secrets - whole if Scrubber([secret]).scrub(rest) != rest}

    def value(self, value: Any) -> Any:
        """A copy of a JSON value without its own secret fields, at any depth, and without the job's secrets."""
        if isinstance(value, dict):
            return {
                self.text(name): MASKED if is_secret(name, self._words) else self.value(item)
                for name, item in value.items()
            }
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if isinstance(value, bool | None):
            return value
        masked = self.text(str(value))
        return value if masked == str(value) else masked

    def text(self, text: str) -> str:
        if self.secrets:
            text = self._scrubber.scrub(text)
        if self._tiny_secrets:
            text = _TINY_FIELD.sub(self._without_tiny_value, text)
        return _URL_PASSWORD.sub(rf"\1{MASKED}", text) if "://" in text else text

    def cut(self, text: str, limit: int) -> str:
        """Masked and storable. A huge text is roughly cut first, so that this stays quick."""
        return storable(self.text(storable(text, limit + 100_000) if len(text) > limit else text), limit)

    @functools.cached_property
    def _scrubber(self) -> Scrubber:
        return Scrubber(self.secrets)

    @functools.cached_property
    def _tiny_secrets(self) -> set[str]:
        return {secret for secret in self.secrets if len(secret) < SHORTEST_WORD}

    def _without_tiny_value(self, field: re.Match[str]) -> str:
        """A tiny secret can be told from an innocent word only by the name in front of it."""
        name, between, value = field.groups()
        return name + between + MASKED if value in self._tiny_secrets and is_secret(name, self._words) else field[0]

    def _secrets_of(self, value: Any) -> frozenset[str]:
        found = frozenset(filter(None, self._walk([value], in_a_secret_field=False)))
        # The credentials of "Bearer abc123" are printed without their scheme too.
        return found | {match[1] for secret in found if (match := re.fullmatch(r"\w+ (\S{6,})", secret))}

    def _walk(self, values: Iterable[Any], in_a_secret_field: bool) -> Iterator[str]:
        for value in values:
            if isinstance(value, dict):
                for name, item in value.items():
                    yield from self._walk([item], in_a_secret_field or is_secret(name, self._words))
            elif isinstance(value, list):
                yield from self._walk(value, in_a_secret_field)
            elif not isinstance(value, bool | None):
                if in_a_secret_field:
                    yield str(value)
                if isinstance(value, str) and "://" in value:
                    yield from self._in_urls(value)

    def _in_urls(self, text: str) -> Iterator[str]:
        found = [password for _, password in _URL_PASSWORD.findall(text)]
        found += [value for name, value in _URL_PARAMETER.findall(text) if is_secret(name, self._words)]
        yield from found
        yield from map(unquote, found)
