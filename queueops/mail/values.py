"""The values of a message's attributes as JSON, and back. Each that JSON lacks becomes ``{kind: value}``."""

import base64
import email
import email.policy
from collections.abc import Mapping
from datetime import date, datetime
from decimal import Decimal
from email.generator import BytesGenerator
from email.message import Message, MIMEPart
from email.mime.base import MIMEBase
from io import BytesIO
from typing import Any
from uuid import UUID

from django.core.mail import EmailMessage
from django.utils.functional import Promise

_BYTES = bytes | bytearray | memoryview
# Each is made from its own text. A datetime is also a date, so it comes first.
_FROM_TEXT: dict[type, Any] = {
    datetime: datetime.fromisoformat,
    date: date.fromisoformat,
    Decimal: Decimal,
    UUID: UUID,
}


class Unstorable(TypeError):
    """Its message is the name of the value's type."""


class _ParsedPart(MIMEBase):
    """Django 5.2 knows a ready-made attachment by this base class, whose own ``__init__`` would add headers."""

    def __init__(self, policy: Any = email.policy.compat32) -> None:
        Message.__init__(self, policy)


def dump(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Promise):
        return str(value)
    if isinstance(value, list | tuple):
        return [dump(item) for item in value]
    if isinstance(value, Mapping):
        if any(isinstance(key, tuple) for key in value):  # It would come back as a list, which is no key.
            raise Unstorable("dict, with a tuple for a key")
        return {"dict": [[dump(key), dump(item)] for key, item in value.items()]}
    if isinstance(value, _BYTES):
        return {"bytes": base64.b64encode(value).decode()}
    if isinstance(value, EmailMessage):
        return dump(value.message())
    if isinstance(value, Message):
        return {"part" if isinstance(value, MIMEPart) else "legacy part": _text_of(value)}
    for kind in _FROM_TEXT:
        if isinstance(value, kind):
            return {kind.__name__: str(value)}
    raise Unstorable(type(value).__name__)


def load(dumped: Any) -> Any:
    if isinstance(dumped, list):
        return [load(item) for item in dumped]
    if not isinstance(dumped, dict):
        return dumped
    [(name, value)] = dumped.items()
    if name == "dict":
        return {load(key): load(item) for key, item in value}
    if name == "bytes":
        return base64.b64decode(value)
    if name == "part":
        return email.message_from_bytes(value.encode("latin-1"), policy=email.policy.default)
    if name == "legacy part":
        return email.message_from_bytes(value.encode("latin-1"), _ParsedPart)
    return next(parse(value) for kind, parse in _FROM_TEXT.items() if kind.__name__ == name)


def size_of(value: Any) -> int:
    """The bytes of content in a value, before they are encoded for transport."""
    if isinstance(value, str):
        return len(value.encode(errors="replace"))
    if isinstance(value, _BYTES):
        return memoryview(value).nbytes
    if isinstance(value, list | tuple):
        return sum(map(size_of, value))
    if isinstance(value, Mapping):
        return size_of(list(value.values()))
    if isinstance(value, EmailMessage):
        return size_of(value.message())
    if isinstance(value, Message):
        return size_of([part.get_payload(decode=True) for part in value.walk()])
    return 0


def _text_of(part: Message) -> str:
    """Its bytes, as one character each. ``as_bytes`` would not do for both kinds of part: some fold their headers."""
    written = BytesIO()
    BytesGenerator(written, mangle_from_=False, maxheaderlen=0).flatten(part)
    return written.getvalue().decode("latin-1")
