"""A job's arguments and meta as text, masked."""

from queueops.display.masking import readable
from queueops.rules.masks import Mask

LINE = 200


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


def meta_as_json(mask: Mask) -> str:
    """Empty for a job without any."""
    return readable(meta, indent=2) if (meta := mask.meta) else ""
