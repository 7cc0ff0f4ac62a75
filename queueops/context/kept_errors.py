"""Store a step's exception as JSON, and make it again, so that a workflow takes the same branch after a wait."""

import json
from contextlib import suppress
from typing import Any

from queueops.exceptions import InvalidJob, Retry, Snooze
from queueops.rules import payloads
from queueops.rules.text import message_of


def describe(error: Exception) -> str:
    """Its classes, and those of its arguments and attributes that are JSON."""
    classes = [_path(each) for each in type(error).__mro__ if issubclass(each, Exception)]
    args = list(error.args) if _is_json(error.args) else [message_of(error)[:1000]]
    attributes = {name: value for name, value in vars(error).items() if _is_json(value)}
    with suppress(InvalidJob):
        return payloads.encode_result({"raised": classes, "args": args, "attributes": attributes})
    return payloads.encode_result({"raised": classes, "args": [], "attributes": {}})


def rebuild(step: str, description: str) -> Exception:
    error = _rebuilt(description)
    error.add_note(f"Step {step!r} raised this before a wait. It comes back with only the attributes that are JSON.")
    return error


def _rebuilt(description: str) -> Exception:
    """No ``__init__`` is called, since its parameters need not be the exception's ``args``. Nothing is imported."""
    described = json.loads(description)
    known = _exception_classes()
    for path in described["raised"]:  # A deploy may have removed the class, but not all of its bases.
        with suppress(Exception):
            kind = known[path]
            error = kind.__new__(kind, *described["args"])
            error.args = tuple(described["args"])
            vars(error).update(described["attributes"])
            return error
    return Exception(*described["args"])


def led_to(error: BaseException, ending: BaseException) -> bool:
    """Whether ``ending`` is the error, holds it, was raised ``from`` it, or answers it by asking for another try."""
    pending, seen = [ending], set()
    while pending:
        each = pending.pop()
        if each is error:
            return True
        if id(each) not in seen:
            seen.add(id(each))
            if each.__cause__:
                pending.append(each.__cause__)
            if each.__context__ and isinstance(each, Retry | Snooze):
                pending.append(each.__context__)
            if isinstance(each, BaseExceptionGroup):
                pending += each.exceptions
    return False


def _is_json(value: Any) -> bool:
    try:
        payloads.encode_result(value)
    except InvalidJob:
        return False
    return True


def _path(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _exception_classes() -> dict[str, type[Exception]]:
    """By path."""
    found: dict[str, type[Exception]] = {}
    pending: list[type[Exception]] = [Exception]
    while pending:
        kind = pending.pop()
        found.setdefault(_path(kind), kind)
        pending += type.__subclasses__(kind)
    return found
