"""Read keyword arguments from JSON Lines or a JSON array. ``json`` parses them, and is given one object at a time."""

import io
import json
import re
import sys
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import Any, BinaryIO

from queueops.exceptions import InvalidJob

CHUNK = 64 * 1024
LONGEST = 32 * 1024 * 1024  # characters in one object: far over a payload's limit, however it is indented
# Joining files leaves byte order marks between objects, and DOS tools end a file with Ctrl-Z.
BETWEEN_OBJECTS = re.compile(r"[\s\ufeff\x1a]+|(?P<punctuation>[\[,\]])")
NOT_OBJECTS = {list: "an array", str: "a string", bool: "true or false", type(None): "null"}
EXAMPLE = '{"order_id": 42}'
TRAILING_COMMA = "JSON allows no comma before a closing bracket"


class BadPayload(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")
        self.problem = problem


def source_name(path: str) -> str:
    return "standard input" if path == "-" else path


@contextmanager
def opened(path: str) -> Iterator[BinaryIO]:
    """The file that --file names. A failure to open or read it becomes ``InvalidJob``."""
    if path == "-" and sys.stdin is None:
        raise InvalidJob("Cannot read standard input: it is closed.")
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as stream:
            yield stream
    except OSError as error:
        raise InvalidJob(f"Cannot read {source_name(path)}: {error.strerror}.") from error


def parse(text: str) -> dict[str, Any]:
    """The one object given on the command line."""
    try:
        return _object(DECODER.decode(text.lstrip("\ufeff")))
    except (ValueError, RecursionError) as error:
        raise BadPayload(1, _problem(error)) from error


def parse_value(text: str) -> Any:
    """One JSON value of any type."""
    try:
        return DECODER.decode(text.lstrip("\ufeff").rstrip("\x1a"))
    except (ValueError, RecursionError) as error:
        raise BadPayload(getattr(error, "lineno", 1), _problem(error)) from error


def read_value(stream: BinaryIO, encoding: str | None = None) -> Any:
    """The one JSON value, of any type, that a file holds."""
    with closing(_lines(stream, encoding)) as pieces:
        text = _at_least(LONGEST, pieces)
    if len(text) >= LONGEST:
        raise BadPayload(1, "the value that starts here is far over the limit of 1 MiB")
    if not text.strip():
        raise BadPayload(1, "it is empty")
    return parse_value(text)


def read(stream: BinaryIO, encoding: str | None = None) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each object with the line it starts on."""
    array_line, last_line, last = 0, 0, None
    for line, found in _split(_lines(stream, encoding)):
        if last == "," and found == "]":
            raise BadPayload(last_line, TRAILING_COMMA)
        if found == ("]" if array_line else "["):
            array_line = 0 if array_line else line
        elif array_line and isinstance(last, dict):
            if found != ",":
                raise BadPayload(line, "expected a comma or ] after the previous item of the array")
        elif isinstance(found, dict):
            yield line, found
        else:
            raise BadPayload(line, f"expected a JSON object such as {EXAMPLE}, but found {found!r}")
        last_line, last = line, found
    if array_line:
        raise BadPayload(array_line, "the array that starts here is never closed; is the file cut short?")


def _lines(stream: Any, encoding: str | None) -> Generator[str]:
    """The text by lines, and a long line in pieces."""
    data, line = io.BufferedReader(stream), 1
    text = io.TextIOWrapper(data, encoding or json.detect_encoding(data.peek()))
    try:
        while piece := text.readline(CHUNK):
            yield piece
            line += piece.endswith("\n")
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):  # Decoding goes by blocks, so the bad byte may be lines ahead.
            line += len(re.findall(r"\r\n?|\n", error.object[: error.start].decode(error.encoding, "replace")))
        fix = "Save the file as UTF-8, or name its --encoding (cp1252?)"
        raise BadPayload(line, f"this is not {text.encoding} text. {fix}") from error
    finally:
        if not stream.closed:  # It is the caller's to close.
            text.detach()
            data.detach()


def _split(pieces: Iterator[str]) -> Iterator[tuple[int, dict[str, Any] | str]]:
    """The objects, and the brackets and commas between them, each with its line."""
    line = 1
    for text in pieces:
        at = 0
        while at < len(text):
            try:
                between = BETWEEN_OBJECTS.match(text, at)
                value, end = (between["punctuation"], between.end()) if between else DECODER.raw_decode(text, at)
                found = value if between else _object(value)
            except json.JSONDecodeError as error:
                if len(text) - at > LONGEST:
                    raise BadPayload(line, "the value that starts here is far over the limit of 1 MiB") from error
                # No token spans lines, so only an error on the last line read can come from stopping too soon.
                if "\n" in text[error.pos :] or not (more := _at_least(len(text) - at, pieces)):
                    raise _explain(error, at, line) from error
                text, at = text[at:] + more, 0
            except (ValueError, RecursionError) as error:
                raise BadPayload(line, _problem(error)) from error
            else:
                if found is not None:
                    yield line, found
                line, at = line + text.count("\n", at, end), end


def _at_least(length: int, pieces: Iterator[str]) -> str:
    more = io.StringIO()
    while more.tell() < length and more.write(next(pieces, "")):
        pass
    return more.getvalue()


def _explain(error: json.JSONDecodeError, start: int, first_line: int) -> BadPayload:
    before, found = error.doc[start : error.pos], error.doc[error.pos : error.pos + 40].partition("\n")[0]
    line = first_line + before.count("\n")
    if not before:
        return BadPayload(line, f"expected a JSON object such as {EXAMPLE}, but found {found!r}")
    # Python 3.13 points at the comma, and earlier versions at the bracket.
    if "trailing comma" in error.msg or (before.rstrip().endswith(",") and found.startswith(("]", "}"))):
        return BadPayload(line, TRAILING_COMMA)
    if error.pos == len(error.doc) or (before.endswith("\n") and found.startswith("{")):
        return BadPayload(first_line, "the object that starts here is never closed")
    return BadPayload(line, f"not valid JSON: {error.msg.removesuffix(' at')} at {found or 'end of line'!r}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"the name {name!r} appears twice in one object, so one of its values would be lost")
    return value


DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def _object(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        found = NOT_OBJECTS.get(type(value), "a number")
        raise ValueError(f"expected a JSON object, such as {EXAMPLE}, but found {found}")
    return value


def _problem(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON: {error.msg.removesuffix(' at')} at character {error.pos + 1}"
    return "the value is nested too deeply" if isinstance(error, RecursionError) else str(error)
