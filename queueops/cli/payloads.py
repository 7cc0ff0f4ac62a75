"""Read keyword arguments from JSON Lines or a JSON array, one object at a time, in the encodings people save."""

import codecs
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, BinaryIO

CHUNK = 64 * 1024
# A broken object looks like one that has not been read in full, so reading on has to end somewhere.
LONGEST = 32 * 1024 * 1024
# Joining files leaves byte order marks between objects, and DOS tools end a file with Ctrl-Z.
BLANK = re.compile(r"[\s\ufeff\x1a]*")
NOT_OBJECTS = {list: "an array", str: "a string", bool: "true or false", type(None): "null"}
EXAMPLE = '{"order_id": 42}'

# The decoder works ahead of the parser. NUL is never valid JSON, so the parser stops at it, on the right line.
codecs.register_error("queueops.nul", lambda error: ("\0", getattr(error, "end", 0)))


class BadPayload(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")
        self.problem = problem


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"the name {name!r} appears twice in one object, so one of its values would be lost")
    return value


DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def parse(text: str) -> dict[str, Any]:
    """The one object given on the command line."""
    try:
        return _object(DECODER.decode(text.lstrip("\ufeff")))
    except (ValueError, RecursionError) as error:
        raise BadPayload(1, _problem(error)) from error


def read(stream: BinaryIO, encoding: str | None = None) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each object with the line it starts on."""
    head = stream.read(4)
    text = _Text(head, stream, encoding or json.detect_encoding(head))
    while first := text.peek():
        if first == "[":
            yield from _array(text)
        else:
            yield text.line, text.object()


def _array(text: "_Text") -> Iterator[tuple[int, dict[str, Any]]]:
    opened = text.line
    text.skip(1)
    if text.peek() != "]":
        while text.peek():
            yield text.line, text.object()
            if text.peek() != ",":
                break
            comma = text.line
            text.skip(1)
            if text.peek() == "]":
                raise BadPayload(comma, "JSON allows no comma before a closing bracket")
    if not text.peek():
        raise BadPayload(opened, "the array that starts here is never closed; is the file cut short?")
    if text.peek() != "]":
        raise BadPayload(text.line, "expected a comma or ] after the previous item of the array")
    text.skip(1)


class _Text:
    """A window on the decoded input that knows its line number."""

    def __init__(self, head: bytes, stream: BinaryIO, encoding: str) -> None:
        self.stream, self.encoding = stream, encoding
        self.decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("queueops.nul"), True)
        self.buffer, self.at, self.line = self.decoder.decode(head), 0, 1
        self.ended = False

    def more(self) -> bool:
        if self.ended:
            return False
        data = self.stream.read(max(CHUNK, len(self.buffer) - self.at))
        self.ended = not data
        self.buffer, self.at = self.buffer[self.at :] + self.decoder.decode(data, self.ended), 0
        return True

    def skip(self, length: int) -> None:
        self.line += self.buffer.count("\n", self.at, self.at + length)
        self.at += length

    def peek(self) -> str:
        """Move to the next character that matters and return it; nothing at the end of the input."""
        while True:
            if blank := BLANK.match(self.buffer, self.at):
                self.skip(blank.end() - self.at)
            if self.at < len(self.buffer) or not self.more():
                return self.buffer[self.at : self.at + 1]

    def object(self) -> dict[str, Any]:
        while True:
            try:
                value, end = DECODER.raw_decode(self.buffer, self.at)
                kwargs = _object(value)
            except json.JSONDecodeError as error:
                if len(self.buffer) - self.at > LONGEST or not self.more():
                    raise self.explain(error) from error
            except (ValueError, RecursionError) as error:
                raise BadPayload(self.line, _problem(error)) from error
            else:
                self.skip(end - self.at)
                return kwargs

    def explain(self, error: json.JSONDecodeError) -> BadPayload:
        line = self.line + self.buffer.count("\n", self.at, error.pos)
        found = self.buffer[error.pos : error.pos + 40].partition("\n")[0]
        if found.startswith("\0"):
            return BadPayload(
                line, f"this is not {self.encoding} text. Save the file as UTF-8, or name its --encoding (cp1252?)"
            )
        if error.pos == self.at:
            return BadPayload(line, f"expected a JSON object such as {EXAMPLE}, but found {found!r}")
        # Python 3.13 points at the comma, and earlier versions at the bracket.
        if "trailing comma" in error.msg or re.search(r",\s*[]}]\Z", self.buffer[self.at : error.pos + 1]):
            return BadPayload(line, "JSON allows no comma before a closing bracket")
        if error.pos >= len(self.buffer) or (line > self.line and self.buffer[error.pos - 1 : error.pos + 1] == "\n{"):
            return BadPayload(self.line, "the object that starts here is never closed")
        return BadPayload(line, f"not valid JSON: {error.msg.removesuffix(' at')} at {found or 'end of line'!r}")


def _object(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        found = NOT_OBJECTS.get(type(value), "a number")
        raise ValueError(f"expected a JSON object of keyword arguments, such as {EXAMPLE}, but found {found}")
    return value


def _problem(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON: {error.msg.removesuffix(' at')} at character {error.pos + 1}"
    return "the value is nested too deeply" if isinstance(error, RecursionError) else str(error)
