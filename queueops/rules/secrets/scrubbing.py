"""Take known secrets out of a text, however they have been quoted, encoded or cut."""

import base64
import functools
import html
import json
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import quote, quote_plus

from queueops.rules.text import CUT, storable

MASKED = "••••••"
SHORTEST_WORD = 3  # A shorter secret cannot be told from an innocent word or number.
_SHORTEST = 6  # A shorter secret is looked for only as a word of its own, and in no encoding.
_PIECE = 12  # So many characters in a row give a secret away, even without the rest of it.
_STUB_LENGTHS = range(_PIECE - 1, 2, -1)  # of what a cut may leave of a secret, the longest first
_MOST_PIECES = 20_000  # Beyond this many, only every nth piece is looked for, and a match is followed to its ends.
_FEW_PIECES = 200  # Up to this many, it is quicker to look for each piece than to try each place in the text.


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


class Scrubber:
    def __init__(self, secrets: Iterable[str]) -> None:
        self.secrets = frozenset(secrets)

    def scrub(self, text: str) -> str:
        if len(text) >= _SHORTEST and self._forms:
            for form in self._forms:
                if form in text:
                    text = _without(form, text)
            text = self._without_stubs(self._without_pieces(text))
        for word in self._short_words:
            if word in text:
                # An escape such as \\n or %20 ends a word too.
                text = re.sub(rf"(?:(?<![^\W_])|(?<=\\[nrt])|(?<=%\w\w)){re.escape(word)}(?![^\W_])", MASKED, text)
        return text

    @functools.cached_property
    def _forms(self) -> list[str]:
        """Each way in which a secret may be written, the longest first."""
        return _all_forms(self.secrets)

    @functools.cached_property
    def _short_words(self) -> list[str]:
        short = [secret for secret in self.secrets if len(secret.strip()) >= SHORTEST_WORD and len(secret) < _SHORTEST]
        forms: set[str] = set()
        for secret in short:
            forms |= _escaped(secret)
        return _longest_first(forms)

    @functools.cached_property
    def _pieces(self) -> dict[str, tuple[str, int]]:
        """Runs of ``_PIECE`` characters from the secrets, each with the form that it is from and its place there."""
        # A secret address shares its beginning with innocent ones.
        telling = {re.sub(r"^\w+://[^/@]*(/|$)", "", secret) for secret in self.secrets}
        forms = self._forms if telling == self.secrets else _all_forms(telling)
        every = 1 + sum(map(len, forms)) // _MOST_PIECES
        pieces = {}
        for form in forms:
            if len(form) < _PIECE:
                continue
            last = len(form) - _PIECE
            for at in (*range(0, last, every), last):
                pieces[form[at : at + _PIECE]] = (form, at)
        return pieces

    def _without_pieces(self, text: str) -> str:
        """Mask parts of secrets too, because a library may shorten a value, wrap it or indent its lines."""
        pieces = self._pieces
        if len(pieces) <= _FEW_PIECES and not any(piece in text for piece in pieces):
            return text
        parts: list[str] = []
        done = 0  # The text before this place is in `parts` already.
        for at in range(len(text) - _PIECE + 1):
            if at + _PIECE <= done:
                continue
            found = pieces.get(text[at : at + _PIECE])
            if not found:
                continue
            form, place = found
            origin = at - place  # where in the text the whole form would begin
            # Widen the match in both directions, for as long as the text follows the form.
            start, end = at, at + _PIECE
            while start > max(done, origin) and text[start - 1] == form[start - 1 - origin]:
                start -= 1
            while end < min(len(text), origin + len(form)) and text[end] == form[end - origin]:
                end += 1
            if start > done or not parts:  # Matches that touch share one mask.
                parts += [text[done:start], MASKED]
            done = end
        return "".join(parts) + text[done:]

    def _without_stubs(self, text: str) -> str:
        """Mask what is left of a secret on either side of a cut that was made before masking, even a few characters."""
        parts = text.split(CUT, 20)
        for number in range(len(parts) - 1):
            parts[number] = self._without_stub_at_end(parts[number])
            parts[number + 1] = self._without_stub_at_start(parts[number + 1])
        return CUT.join(parts)

    def _without_stub_at_end(self, text: str) -> str:
        for length in _STUB_LENGTHS:
            if text and any(form.startswith(text[-length:]) for form in self._forms):
                return text[:-length] + MASKED
        return text

    def _without_stub_at_start(self, text: str) -> str:
        for length in _STUB_LENGTHS:
            if text and any(form.endswith(text[:length]) for form in self._forms):
                return MASKED + text[length:]
        return text


def _without(form: str, text: str) -> str:
    if form.isdigit():  # A number is not a secret for having the digits of one among its own.
        return re.sub(rf"(?<!\d){form}(?!\d)", MASKED, text)
    return text.replace(form, MASKED)


def _all_forms(secrets: Iterable[str]) -> list[str]:
    forms: set[str] = set()
    for secret in secrets:
        if len(secret) >= _SHORTEST:
            forms.update(_forms_of(secret))
    return _longest_first(forms)


def _longest_first(forms: set[str]) -> list[str]:
    return sorted(forms, key=lambda form: (-len(form), form))


def _escaped(secret: str) -> set[str]:
    forms = {secret}
    if not re.fullmatch(r"[\w.-]+", secret, re.ASCII):  # which no escape changes
        for _ in range(2):
            forms |= {escape(form) for form in forms for escape in _ESCAPES}
    return forms


def _forms_of(secret: str) -> Iterator[str]:
    yield from _escaped(secret)
    yield from (line for line in map(str.strip, secret.splitlines()) if len(line) >= _SHORTEST)
    data = _bytes(secret)
    yield data.hex()
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(data).decode()
        for offset in range(3):  # Inside longer data, as in a Basic header, it can start at three places in a group.
            encoded = encode(bytes(offset) + data).decode()
            # Keep the characters, of six bits each, that depend on the secret alone.
            start = (offset * 8 + 5) // 6
            end = (offset + len(data)) * 8 // 6
            inner = encoded[start:end]
            if len(inner) >= _SHORTEST:
                yield inner
