"""Keep a job's secrets out of what is shown of it, and out of the texts that it produces."""

import base64
import functools
import html
import json
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import quote, quote_plus

from queueops.rules.text import CUT, storable

MASKED = "••••••"
_SHORTEST = 6  # Anything shorter is as likely to be an innocent word or number.
_PIECE = 12  # So many characters in a row give a secret away, even without the rest of it.
_MOST_PIECES = 20_000  # Of a payload with more, every so many are looked for, and then followed to their ends.
_FEW_PIECES = 200  # Up to so many, it is quicker to look for each than to try each place in the text.
# A name and a short value, as in cvv=737 or {'cvv': '737'}. A value that is itself a name is left for the next match.
_SHORT_FIELD = re.compile(r"""(?<![\w-])([\w-]+)(["'\\]*[:=] ?["'\\]*)(\w{1,5})\b(?!["'\\]*[:=])""")


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


# How text is commonly written into other text. One may follow another, as in the repr of a JSON body.
_ESCAPES: tuple[Callable[[str], str], ...] = (
    lambda text: storable(text, 10**9),
    lambda text: repr(text)[1:-1],
    lambda text: repr(f'{text}"')[1:-2],  # Within a text that has both kinds of quote, one kind is escaped.
    lambda text: ascii(text)[1:-1],
    lambda text: repr(_bytes(text))[2:-1],
    lambda text: repr(_bytes(f'{text}"'))[2:-2],
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: quote(_bytes(text)),
    lambda text: quote(_bytes(text), safe=""),
    lambda text: quote_plus(_bytes(text)),
    lambda text: text.replace("'", "''"),
    lambda text: shlex.quote(f"{text} ")[1:-2],
    html.escape,
    functools.partial(html.escape, quote=False),
)


def load(stored: str) -> Any:
    """Stored JSON as a value, or None where a row was damaged: one such job must not take a whole page down."""
    try:
        return json.loads(stored)
    except (ValueError, RecursionError):
        return None


class Mask:
    """Of one job. A value is a secret if its field, or the parameter that it is passed to, has one of the ``words``."""

    def __init__(
        self, payload: Any = None, words: tuple[str, ...] = (), parameters: Sequence[str] = (), meta: Any = None
    ) -> None:
        self._payload, self._words, self._meta = payload, words, meta
        self._secret_places = {place for place, name in enumerate(parameters) if _holds_any(name, words)}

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

    def value(self, value: Any) -> Any:
        """A copy of a JSON value without its own secret fields, at any depth, and without the job's secrets."""
        if isinstance(value, dict):
            return {
                self.text(name): MASKED if _holds_any(name, self._words) else self.value(item)
                for name, item in value.items()
            }
        if isinstance(value, list):
            return [self.value(item) for item in value]
        return value if not self._values or (masked := self.text(str(value))) == str(value) else masked

    def text(self, text: str) -> str:
        if self._short_values:
            text = _SHORT_FIELD.sub(self._without_short_value, text)
        if len(text) < _SHORTEST or not self._forms:
            return text
        for form in self._forms:
            if form in text:  # A number is not a secret for having the digits of one among its own.
                text = re.sub(rf"(?<!\d){form}(?!\d)", MASKED, text) if form.isdigit() else text.replace(form, MASKED)
        return self._without_stubs(self._without_pieces(text))

    def cut(self, text: str, limit: int) -> str:
        """Masked and storable. A huge text is roughly cut first, so that this stays quick."""
        return storable(self.text(storable(text, limit + 100_000) if len(text) > limit else text), limit)

    @functools.cached_property
    def _forms(self) -> list[str]:
        """Each way in which a secret may be written, the longest first."""
        return _all_forms(self._values)

    @functools.cached_property
    def _values(self) -> set[str]:
        secrets = set(self._secrets([self._payload, self._meta], inside=False))
        match self._payload:
            case [list(args), _]:
                passed = [arg for place, arg in enumerate(args) if place in self._secret_places]
                secrets.update(self._secrets(passed, inside=True))
        # The credentials of "Bearer abc123" are printed without their scheme too.
        return secrets | {found[1] for secret in secrets if (found := re.fullmatch(r"\w+ (\S+)", secret))}

    @functools.cached_property
    def _short_values(self) -> set[str]:
        return {secret for secret in self._values if 0 < len(secret) < _SHORTEST}

    def _without_short_value(self, field: re.Match[str]) -> str:
        """A short secret can be told from an innocent word only by the name in front of it."""
        name, between, value = field.groups()
        return name + between + MASKED if value in self._short_values and _holds_any(name, self._words) else field[0]

    def _secrets(self, value: Any, inside: bool) -> Iterator[str]:
        if isinstance(value, dict):
            for name, item in value.items():
                yield from self._secrets(item, inside or _holds_any(name, self._words))
        elif isinstance(value, list):
            for item in value:
                yield from self._secrets(item, inside)
        elif inside:
            yield str(value)

    @functools.cached_property
    def _pieces(self) -> dict[str, tuple[str, int]]:
        """With the form that each is from, and where in it."""
        # A secret address shares its beginning with innocent ones.
        telling = {re.sub(r"^\w+://[^/@]*(/|$)", "", secret) for secret in self._values}
        forms = self._forms if telling == self._values else _all_forms(telling)
        every = 1 + sum(map(len, forms)) // _MOST_PIECES
        return {
            form[at : at + _PIECE]: (form, at)
            for form in forms
            if len(form) >= _PIECE
            for at in (*range(0, len(form) - _PIECE, every), len(form) - _PIECE)
        }

    def _without_pieces(self, text: str) -> str:
        """A library may shorten a value, wrap it or indent its lines."""
        pieces, done = self._pieces, 0
        if len(pieces) <= _FEW_PIECES and not any(piece in text for piece in pieces):
            return text
        parts: list[str] = []
        for at in range(len(text) - _PIECE + 1):
            if at + _PIECE > done and (found := pieces.get(text[at : at + _PIECE])):
                form, place = found
                origin = at - place  # where in the text the whole form would begin
                start, end = at, at + _PIECE
                while start > max(done, origin) and text[start - 1] == form[start - 1 - origin]:
                    start -= 1
                while end < min(len(text), origin + len(form)) and text[end] == form[end - origin]:
                    end += 1
                if start > done or not parts:
                    parts += text[done:start], MASKED
                done = end
        return "".join(parts) + text[done:]

    def _without_stubs(self, text: str) -> str:
        """Where a text was cut through a secret before it was masked, the least bit on either side is a part of it."""
        parts = text.split(CUT, 20)
        for number in range(len(parts) - 1):
            before, after = parts[number : number + 2]
            lengths = range(_PIECE - 1, 2, -1)
            if stub := next((n for n in lengths if any(form.startswith(before[-n:]) for form in self._forms)), 0):
                parts[number] = before and before[:-stub] + MASKED
            if stub := next((n for n in lengths if any(form.endswith(after[:n]) for form in self._forms)), 0):
                parts[number + 1] = after and MASKED + after[stub:]
        return CUT.join(parts)


def _all_forms(secrets: Iterable[str]) -> list[str]:
    forms = {form for secret in secrets if len(secret) >= _SHORTEST for form in _forms_of(secret)}
    return sorted(forms, key=lambda form: (-len(form), form))


def _forms_of(secret: str) -> Iterator[str]:
    forms = {secret}
    if not re.fullmatch(r"[\w.-]+", secret, re.ASCII):  # which no escape changes
        for _ in range(2):
            forms |= {escape(form) for form in forms for escape in _ESCAPES}
    yield from forms
    yield from (line for line in map(str.strip, secret.splitlines()) if len(line) >= _SHORTEST)
    data = _bytes(secret)
    yield data.hex()
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(data).decode()
        for offset in range(3):  # Inside longer data, as in a Basic header, it can start at three places in a group.
            inner = encode(bytes(offset) + data).decode()[(offset * 8 + 5) // 6 : (offset + len(data)) * 8 // 6]
            if len(inner) >= _SHORTEST:
                yield inner


@functools.lru_cache(maxsize=1024)
def _holds_any(name: str, words: tuple[str, ...]) -> bool:
    """However the name is spelled: ``X-Api-Key``, ``resetToken``."""
    return any(_letters(word) in _letters(name) for word in words)


def _letters(name: str) -> str:
    return re.sub(r"[-_ ]", "", name).casefold()
