"""A job's arguments as text, masked."""

import json
from typing import Any

from queueops.rules.secrets.masks import Mask

LINE = 200


def readable(masked: Any, indent: int | None = None) -> str:
    """A lone surrogate, which no page can carry, stays escaped."""
    return json.dumps(masked, indent=indent, ensure_ascii=False).encode(errors="backslashreplace").decode()


def as_call(mask: Mask) -> str:
    """As they would be written in a call, cut to a line."""
    match mask.payload:
        case [list(args), dict(kwargs)]:
            named = (f"{readable(name)[1:-1]}={readable(value)}" for name, value in kwargs.items())
            return ", ".join([*map(readable, args), *named])[:LINE]
    return "an unreadable payload"


def as_json(mask: Mask) -> str:
    """In full. Most jobs have only keyword arguments, which then stand alone."""
    match mask.payload:
        case [[], dict(kwargs)]:
            return readable(kwargs, indent=2)
        case [list(args), dict(kwargs)]:
            return readable({"args": args, "kwargs": kwargs}, indent=2)
    return "The stored payload is damaged and cannot be read."
