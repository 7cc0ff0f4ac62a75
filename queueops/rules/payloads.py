"""Payloads and results as ASCII JSON, refusing whatever would not come back the same."""

import datetime
import hashlib
import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from queueops.exceptions import InvalidJob

MAX_BYTES = 1024 * 1024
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
    """The path is collected on the way out, so that accepted values never pay for it."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path = ""


def encode_call(args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """The stored payload: ``[args, kwargs]``."""
    call = [list(args), dict(kwargs)]
    if args:
        _check("args", call[0])
    if kwargs:
        _check("kwargs", call[1])
    return _within_limit("payload", call)


def encode_result(value: Any) -> str:
    if value is None:
        return "null"
    _check("result", value)
    return _within_limit("result", value)


def digest(payload: str) -> str:
    """Equal for payloads that differ only in the order of their keys."""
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


def _check(name: str, value: Any) -> None:
    try:
        _walk(value, ())
    except _Refused as refused:
        raise InvalidJob(f"{name}{refused.path[:300]} {refused.problem}.") from None


def _walk(value: Any, parents: tuple[int, ...]) -> None:
    kind = type(value)
    if value is None or issubclass(kind, int):
        return
    if issubclass(kind, str):
        if not value.isascii() and _SPLIT_PAIR.search(value):
            raise _Refused("holds two surrogates that JSON would join into one character; decode the text properly")
    elif kind is float:
        if not math.isfinite(value):
            raise _Refused(f"is {value}, which JSON cannot carry; pass None or a string")
    elif kind is dict or kind is list or issubclass(kind, tuple):
        _walk_items(value, parents)
    else:
        raise _Refused(f"is of type {kind.__name__}, which JSON cannot carry faithfully; {_hint(value)}")


def _walk_items(value: Any, parents: tuple[int, ...]) -> None:
    if id(value) in parents:
        raise _Refused("contains itself (a cycle); pass ids instead of linked objects")
    if len(parents) >= MAX_DEPTH:
        raise _Refused(f"is nested deeper than the limit of {MAX_DEPTH} levels; flatten it")
    parents = (*parents, id(value))
    keyed = type(value) is dict
    for key, item in value.items() if keyed else enumerate(value):
        try:
            if keyed:
                if not issubclass(type(key), str):
                    raise _Refused(f"has a key of type {type(key).__name__}, but JSON keys are strings; use str(key)")
                _walk(key, parents)
            _walk(item, parents)
        except _Refused as refused:
            refused.path = f"[{key!r}]{refused.path}"
            raise


def _hint(value: Any) -> str:
    if hasattr(type(value), "_meta"):
        return "pass its primary key and load it in the task"
    found = (hint for kinds, hint in _HINTS.items() if issubclass(type(value), kinds))
    return next(found, "pass str(value), or plain lists and dicts")
