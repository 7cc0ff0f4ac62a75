"""A job's arguments as text, masked."""

from typing import Any

from queueops.display import masking

LINE = 200


def as_call(payload: Any) -> str:
    """As they would be written in a call, cut to a line."""
    match masking.mask(payload):
        case [list(args), dict(kwargs)]:
            named = (f"{masking.shown(name)[1:-1]}={masking.shown(value)}" for name, value in kwargs.items())
            return ", ".join([*map(masking.shown, args), *named])[:LINE]
    return "an unreadable payload"


def as_json(payload: Any) -> str:
    """In full. Most jobs have only keyword arguments, which then stand alone."""
    match payload:
        case [[], dict(kwargs)]:
            return masking.shown(kwargs, indent=2)
        case [list(args), dict(kwargs)]:
            return masking.shown({"args": args, "kwargs": kwargs}, indent=2)
    return "The stored payload is damaged and cannot be read."
