"""Look inside the values of a typed task: models, dataclasses, secrets and collections."""

import dataclasses
import inspect
import json
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from itertools import chain, repeat
from typing import Any
from uuid import UUID

import pydantic
from pydantic_core import to_jsonable_python

from queueops.exceptions import InvalidJob
from queueops.rules.arguments import payloads
from queueops.rules.arguments.annotations import Misfit
from queueops.rules.secrets.masks import Mask

SECRETS = (pydantic.Secret, pydantic.SecretStr, pydantic.SecretBytes)
_STARS = "**********"
_SCALARS = frozenset({str, int, float, bool, type(None)})
_COLLECTIONS = (list, tuple, set, frozenset, deque)


def check_size(whole: str, labelled: Sequence[tuple[str, Any]]) -> None:
    """Refuse what is sure to be too large, or may have no end, before pydantic copies all of it."""
    room = payloads.MAX_BYTES
    pending: list[tuple[str, Iterable[Any], int]] = [(label, [value], 0) for label, value in labelled]
    while pending:
        label, items, depth = pending.pop()
        if depth > payloads.MAX_DEPTH:
            raise Misfit(f"{label} contains itself, or is nested deeper than {payloads.MAX_DEPTH} levels; flatten it")
        for item in items:
            if isinstance(item, str | bytes | bytearray | range):
                room -= len(item[: payloads.MAX_BYTES + 1])
            elif type(item) is int:
                room -= item.bit_length() >> 2 or 1  # A decimal digit holds fewer than four bits.
            elif type(item) in _SCALARS:
                room -= 1
            elif isinstance(item, UUID):
                room -= 36
            elif isinstance(item, date):
                room -= 10
            elif isinstance(item, Iterator):
                raise Misfit(f"{label} is or holds an iterator, which may have no end; pass list(value)")
            elif (inside := contents(item)) is not None:
                room -= len(inside) + 1  # brackets and commas
                names = item if isinstance(item, Mapping) else attributes(item) or ()
                pending.append((label, chain(inside, names), depth + 1))
            if room < 0:
                raise InvalidJob(f"{payloads.too_large(whole)} The limit was passed in {label}.")


def attributes(value: Any) -> dict[str, Any] | None:
    """The fields of a pydantic model or a dataclass, by name. None for any other value."""
    if isinstance(value, pydantic.BaseModel):
        return {name: getattr(value, name, None) for name in type(value).model_fields} | (value.model_extra or {})
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return None


def contents(value: Any) -> Any:
    """The values that ``value`` holds, in the order in which pydantic writes them. None if it is no container."""
    if isinstance(value, _COLLECTIONS):
        return value
    if isinstance(value, SECRETS):
        return [value.get_secret_value()]
    named = value if isinstance(value, Mapping) else attributes(value)
    return None if named is None else named.values()


def completed(value: Any, dumped: Any) -> Any:
    """Put back the secrets, which pydantic writes as stars, and sort the sets, whose order differs by process."""
    if type(value) in _SCALARS:
        return dumped
    if isinstance(value, SECRETS):
        secret = value.get_secret_value()
        return completed(secret, to_jsonable_python(secret)) if dumped in (_STARS, str(value)) else dumped
    if isinstance(value, pydantic.RootModel):
        return completed(value.root, dumped)
    if isinstance(dumped, list) and isinstance(value, _COLLECTIONS) and len(value) == len(dumped):
        items = list(map(completed, value, dumped))
        return sorted(items, key=_place_in_order) if isinstance(value, set | frozenset) else items
    if isinstance(dumped, dict) and (fields := attributes(value)) is not None:
        declared = getattr(type(value), "__pydantic_fields__", {})
        by_alias = {each.serialization_alias: fields.get(name) for name, each in declared.items()}
        return {name: completed(fields.get(name, by_alias.get(name)), item) for name, item in dumped.items()}
    if isinstance(dumped, dict) and isinstance(value, Mapping) and len(value) == len(dumped):
        return dict(zip(dumped, map(completed, value.values(), dumped.values()), strict=True))
    return dumped


def _place_in_order(item: Any) -> tuple[float, str]:
    return (item, "") if type(item) in (int, float) else (0, json.dumps(item, sort_keys=True))


def check_same(label: str, given: Any, back: Any) -> None:
    """Raise ``Misfit`` unless what came ``back`` from JSON is what was ``given``.

    The two are compared part by part: ``==`` knows nothing of some classes, and fails for an hour that the clocks
    repeat.
    """
    if type(given) is type(back) and type(given) in _SCALARS and given == back:
        return
    ours, theirs = contents(given), contents(back)
    alike = type(given) is type(back) or (isinstance(given, list | tuple) and type(back) is list)
    if isinstance(given, datetime) and isinstance(back, datetime):
        same = given.isoformat() == back.isoformat()
    elif ours is None or theirs is None or isinstance(given, set | frozenset):
        same = given == back or (alike and inspect.getattr_static(given, "__eq__") is object.__eq__)
    else:
        same = alike and len(ours) == len(theirs)
        if same and isinstance(given, Mapping):
            same = list(given) == list(back)
        if same:
            fields = attributes(given)
            labels = (f"{label}.{name}" for name in fields) if fields else repeat(label)
            for one, other in zip(ours, theirs, strict=True):
                check_same(next(labels), one, other)
    if not same:
        how = "changed" if alike else f"as {type(back).__name__}, not {type(given).__name__}"
        raise Misfit(
            f"a value in {label} would come back from JSON {how}; give it an exact annotation, under which "
            "converting it a second time changes nothing"
        )


def without(value: Any, text: str) -> str:
    """The text, with whatever it quotes of the value masked."""
    quoted = []
    pending = [value]
    while pending:
        item = pending.pop()
        inside = contents(item)
        if inside is not None:
            pending += inside
        elif isinstance(item, str | bytes | int):
            piece = _as_text(item)
            if piece[:12] in text:
                quoted.append(piece)
    return Mask({"secret": quoted[:100]}).cut(text, 300)


def _as_text(item: str | bytes | int) -> str:
    with suppress(ValueError):  # an integer with more digits than Python will convert
        return (item.decode(errors="replace") if isinstance(item, bytes) else str(item))[:1000]
    return ""
