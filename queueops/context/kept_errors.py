"""Store a step's exception as JSON, and make it again, so that a later attempt takes the same branch.

What JSON cannot carry is not guessed at: a handler that reads such an attribute is stopped.
"""

import inspect
import json
from collections.abc import Callable
from typing import Any, NoReturn

from queueops.exceptions import InvalidJob
from queueops.rules.arguments import payloads
from queueops.rules.text import message_of

_LONGEST = 10_000  # characters, of one attribute or of the message


def describe(error: Exception) -> str:
    attributes, lost = {}, []
    for name, value in _attributes(error).items():
        if _comes_back(value):
            attributes[name] = value
        else:
            lost.append(name)
    message = message_of(error)[:_LONGEST]
    return json.dumps({"raised": _path(type(error)), "message": message, "attributes": attributes, "lost": lost})


def rebuild(description: str, refuse: Callable[[str], NoReturn]) -> Exception:
    """No ``__init__`` is called, and nothing is imported. ``refuse`` is told what cannot be given back."""
    described = json.loads(description)
    attributes = described["attributes"]
    if "args" in attributes:
        attributes["args"] = tuple(attributes["args"])

    def lost(name: str) -> property:
        return property(lambda error: refuse(f"whose attribute {name!r} is not JSON"))

    try:
        kind = _exception_classes()[described["raised"]]
        members = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
        members |= {"__str__": lambda error: described["message"], "__repr__": _repr}  # type: ignore[dict-item]
        members |= attributes | {name: lost(name) for name in described["lost"]}
        stand_in: Any = type(kind.__name__, (kind,), members)
        error: Exception = stand_in.__new__(stand_in)
    except Exception:
        refuse(f"of the class {described['raised']}, which cannot be made again")
    return error


def _repr(error: Exception) -> str:
    return f"{type(error).__name__}({str(error)!r})"


def _attributes(error: Exception) -> dict[str, Any]:
    """Also those that are not in its ``__dict__``, such as an ``OSError``'s ``filename``."""
    found = {"args": list(error.args)} | vars(error)
    for kind in type(error).__mro__:
        for name, member in vars(kind).items():
            is_slot = inspect.ismemberdescriptor(member) and not name.startswith("__")
            if is_slot and hasattr(error, name):
                found.setdefault(name, getattr(error, name))
    found.pop("__notes__", None)
    return found


def _comes_back(value: Any) -> bool:
    """As the very same value: an enum's member would come back as its text."""
    try:
        text = payloads.encode_result(value)
    except InvalidJob:
        return False
    return len(text) <= _LONGEST and repr(json.loads(text)) == repr(value)


def _path(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _exception_classes() -> dict[str, type[Exception]]:
    """By path. A class comes before the stand-ins that have been made of it."""
    found: dict[str, type[Exception]] = {}
    pending: list[type[Exception]] = [Exception]
    while pending:
        kind = pending.pop()
        found.setdefault(_path(kind), kind)
        pending += type.__subclasses__(kind)
    return found
