"""Payloads and results as ASCII JSON, refusing whatever would not come back the same."""

import datetime
import hashlib
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from uuid import UUID

from queueops.exceptions import InvalidJob

MAX_BYTES = 1024 * 1024
LARGE = 10_000  # characters of a payload, beyond which lists do not read it
TENANT = "tenant"  # the name in a job's meta that says whose job it is
# Under this name a job's meta lists the secrets that a reader could not tell from the names in its payload.
# For a large payload, the meta lists all its secrets.
LISTED_SECRETS = "queueops.secrets"
MAX_META_BYTES = 8 * 1024
MAX_DEPTH = 64

_dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_SPLIT_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")
_HINTS: dict[type | tuple[type, ...], str] = {
    (set, frozenset): "pass sorted(value)",
    (bytes, bytearray, memoryview): "decode it, or pass it as base64",
    (datetime.date, datetime.time): "pass value.isoformat()",
    datetime.timedelta: "pass value.total_seconds()",
    Mapping: "pass dict(value)",
    float: "pass float(value)",
    (list, range): "pass list(value)",
}


class _Refused(Exception):
    """JSON cannot carry a value. The path to it is collected on the way out, so accepted values never pay for that."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path = ""


class _NoRoom(Exception):
    """The value has passed ``MAX_BYTES``, with more of it still to come."""


def encode_call(args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """The stored payload: ``[args, kwargs]``."""
    call = [list(args), dict(kwargs)]
    if args:
        _check("args", call[0], "payload")
    if kwargs:
        _check("kwargs", call[1], "payload")
    return _within_limit("payload", call)


def encode_result(value: Any) -> str:
    if value is None:
        return "null"
    _check("result", value, "result")
    return _within_limit("result", value)


def encode_value(value: Any) -> str:
    """The stored form of a value that is sent to a job."""
    _check("value", value, "value")
    return _within_limit("value", value)


def check_value(name: str, value: Any) -> None:
    """Refuse one value of a payload or a result, under its own name."""
    _check(name, value, f"value of {name}")


def encode_meta(meta: object) -> str | None:
    """The stored form of a job's meta, or None if it is empty."""
    if not isinstance(meta, Mapping):
        raise InvalidJob(f"meta must be a dict, not of type {type(meta).__name__}.")
    if not meta:
        return None
    plain = dict(meta)
    if isinstance(plain.get(TENANT), UUID):
        plain[TENANT] = str(plain[TENANT])
    text = encode_within("meta", plain, MAX_META_BYTES)
    if text is None:
        raise InvalidJob(
            f"meta is over the limit of 8 KiB ({MAX_META_BYTES:,} bytes) as JSON; pass large values as arguments."
        )
    return text


def encode_within(name: str, value: Any, limit: int) -> str | None:
    """A small value as JSON, or None if that takes more than ``limit`` bytes."""
    try:
        room = _walk(value, (), limit)
    except _Refused as refused:
        raise InvalidJob(f"{name}{refused.path[:300]} {refused.problem}.") from None
    except _NoRoom:
        return None
    if room < 0:
        return None
    text = _within_limit(name, value)
    return text if len(text) <= limit else None


def decode_meta(text: str | None) -> dict[str, Any]:
    """The meta that the project has given, without our own list of secrets."""
    meta = dict(json.loads(text)) if text else {}
    meta.pop(LISTED_SECRETS, None)
    return meta


def listed_secrets(meta: str | None) -> list[str] | None:
    return json.loads(meta).get(LISTED_SECRETS) if meta and LISTED_SECRETS in meta else None


def listing_secrets(meta: str | None, secrets: Iterable[str]) -> str:
    """The meta, with ``secrets`` added to its list of secrets."""
    listed = sorted({*(listed_secrets(meta) or ()), *secrets})
    return json.dumps(decode_meta(meta) | {LISTED_SECRETS: listed}, separators=(",", ":"))


def without_listed_secrets(meta: str | None) -> str | None:
    return meta if listed_secrets(meta) is None else encode_meta(decode_meta(meta))


def check_size(name: str, value: Any) -> None:
    """Refuse what is sure to be too large, before a looser conversion than ours copies every mapping and sequence."""
    room = MAX_BYTES
    pending = [(value, 0)]
    while pending:
        item, depth = pending.pop()
        if isinstance(item, int):
            room -= item.bit_length() >> 2 or 1  # A decimal digit holds fewer than four bits.
        elif isinstance(item, str | bytes):
            room -= len(item)
        elif isinstance(item, list | dict | Mapping | Sequence):
            if depth > MAX_DEPTH:
                raise InvalidJob(
                    f"The {name} contains itself, or is nested deeper than {MAX_DEPTH} levels; flatten it."
                )
            room -= len(item) + 1
            if room >= 0:
                inside = (*item, *item.values()) if isinstance(item, Mapping) else item
                pending += [(each, depth + 1) for each in inside]
        if room < 0:
            raise too_large(name)


def digest(payload: str) -> str:
    """A digest that is equal for payloads that differ only in the order of their keys."""
    return hashlib.sha256(json.dumps(json.loads(payload), sort_keys=True).encode()).hexdigest()


def _within_limit(name: str, value: Any) -> str:
    try:
        text = _dumps(value)
    except ValueError as error:  # an integer with more digits than Python will convert
        raise InvalidJob(f"The {name} cannot be written as JSON: {error}") from None
    if len(text) > MAX_BYTES:
        raise InvalidJob(
            f"The {name} is {len(text):,} bytes as JSON, over the limit of 1 MiB ({MAX_BYTES:,} bytes); "
            "store the data elsewhere and pass its id."
        )
    return text


def too_large(name: str) -> InvalidJob:
    return InvalidJob(
        f"The {name} is over the limit of 1 MiB ({MAX_BYTES:,} bytes) as JSON, where a value is written out each time "
        "that it occurs; store the data elsewhere and pass its id."
    )


def _check(name: str, value: Any, whole: str) -> None:
    try:
        _walk(value, (), MAX_BYTES)
    except _Refused as refused:
        raise InvalidJob(f"{name}{refused.path[:300]} {refused.problem}.") from None
    except _NoRoom:
        raise too_large(whole) from None


def _walk(value: Any, parents: tuple[int, ...], room: int) -> int:
    """Return ``room`` less the fewest bytes that the value can take.

    A value that is small in memory can be vast as JSON, if it holds one object many times. Counting on the way stops
    the walk, and spares the encoder, after about as much work as the largest payload takes.
    """
    kind = type(value)
    if issubclass(kind, str):
        if not value.isascii() and _SPLIT_PAIR.search(value):
            raise _Refused("holds two surrogates that JSON would join into one character; decode the text properly")
        return room - len(value) - 2
    if issubclass(kind, int):
        return room - (int.bit_length(value) >> 2 or 1)
    if value is None:
        return room - 4
    if kind is float:
        if not math.isfinite(value):
            raise _Refused(f"is {value}, which JSON cannot carry; pass None or a string")
        return room - 3
    if kind is dict or kind is list or issubclass(kind, tuple):
        return _walk_items(value, parents, room)
    raise _Refused(f"is of type {kind.__name__}, which JSON cannot carry faithfully; {_hint(value)}")


def _walk_items(value: Any, parents: tuple[int, ...], room: int) -> int:
    if id(value) in parents:
        raise _Refused("contains itself (a cycle); pass ids instead of linked objects")
    if len(parents) >= MAX_DEPTH:
        raise _Refused(f"is nested deeper than the limit of {MAX_DEPTH} levels; flatten it")
    parents = (*parents, id(value))
    keyed = type(value) is dict
    room -= len(value) + 1  # brackets and commas
    for key, item in value.items() if keyed else enumerate(value):
        try:
            if keyed:
                if not issubclass(type(key), str):
                    raise _Refused(f"has a key of type {type(key).__name__}, but JSON keys are strings; use str(key)")
                room = _walk(key, parents, room)
            room = _walk(item, parents, room)
        except _Refused as refused:
            refused.path = f"[{key!r}]{refused.path}"
            raise
        if room < 0:
            raise _NoRoom
    return room


def _hint(value: Any) -> str:
    if hasattr(type(value), "_meta"):
        return "pass its primary key and load it in the task"
    if hasattr(type(value), "values_list"):
        return 'pass list(value.values_list("pk", flat=True))'
    found = (hint for kinds, hint in _HINTS.items() if issubclass(type(value), kinds))
    return next(found, "pass str(value) or plain lists and dicts, or declare the task with typed=True")
