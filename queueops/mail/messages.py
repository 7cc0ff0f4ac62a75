"""Pack a message for its job, and unpack it in the worker.

What is stored are the message's attributes, since the backends of HTTP APIs read those and never its MIME.
The MIME is stored beside them if they would not build it again.
"""

import email
import email.message
import email.policy
import json
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from email.charset import Charset
from email.message import Message
from email.utils import formataddr
from functools import cached_property
from typing import Any

from django.core.mail import EmailAlternative, EmailAttachment, EmailMessage, EmailMultiAlternatives
from django.core.mail.backends.base import BaseEmailBackend

from queueops.exceptions import InvalidJob
from queueops.mail import senders, values, wire

MOST_BYTES = 25_000_000

_DJANGOS_CLASSES = (EmailMessage, EmailMultiAlternatives)
_ADDRESS_LISTS = ("to", "cc", "bcc", "reply_to")
_PINNED_HEADERS = ("Date", "Message-ID")  # which Django would make afresh for each attempt
_NOT_OF_THE_MAIL = ("connection", "anymail_status")
# What Django builds a message's MIME with. Its other methods have done their work before the message is packed.
_BUILDERS = {"message", "mixed_subtype", "alternative_subtype"} | {
    name for name in dir(EmailMultiAlternatives) if name.startswith("_") and not name.startswith("__")
}


@dataclass(frozen=True)
class Packed:
    data: bytes = field(repr=False)
    message_id: str


class QueuedMessage(EmailMultiAlternatives):
    """A message as the sender gets it."""

    _pinned_headers: dict[str, str]
    _own_mime: bytes | None
    # A subclass may choose its recipients. Only the difference is kept, so that a sender can still redirect the mail.
    _added_recipients: list[str]
    _removed_recipients: list[str]

    def message(self, **options: Any) -> Any:
        if self._own_mime is not None:
            policy = options.get("policy", email.policy.default).clone(refold_source="none")
            return email.message_from_bytes(self._own_mime, _ParsedMime, policy=policy)
        mime = super().message(**options)
        for name, value in self._pinned_headers.items():
            mime.replace_header(name, value)
        return mime

    def recipients(self) -> list[str]:
        kept = [each for each in super().recipients() if each not in self._removed_recipients]
        return kept + self._added_recipients

    @cached_property
    def as_sent_by_smtp(self) -> bytes:
        return self._own_mime or wire.bytes_of(wire.mime_of(self))

    def hidden_content(self) -> list[object]:
        """The values that its job does not show."""
        shown = ("to", "cc", "bcc", "from_email", "subject")
        content = [value for name, value in vars(self).items() if name not in shown and not name.startswith("_")]
        if self._own_mime is not None:
            content.append(email.message_from_bytes(self._own_mime))
        return content


class _ParsedMime(email.message.EmailMessage):
    def as_bytes(self, unixfrom: bool = False, policy: Any = None, linesep: str | None = None) -> bytes:
        """Backends for Django 5.2 pass ``linesep``."""
        return super().as_bytes(unixfrom, self.policy.clone(linesep=linesep) if linesep else policy)


def pack(message: EmailMessage, sender: type[BaseEmailBackend]) -> Packed:
    """Raises ``InvalidJob``, and whatever Django raises for a message that it cannot build."""
    standard = _standard_attributes(message)
    further = dict(_further_attributes(message, standard))
    _refuse_if_too_large([standard, further])
    mime = wire.mime_of(message)
    built = wire.bytes_of(mime)
    for_plain_smtp = senders.is_plain_smtp(sender)
    if for_plain_smtp:
        wire.envelope_of(message)  # for its refusal of a bad address

    stored: dict[str, Any] = {"attributes": {name: _dumped(name, value) for name, value in standard.items()}}
    for name, value in further.items():
        try:
            stored["attributes"][name] = _dumped(name, value)
        except InvalidJob:
            if senders.may_read_any_attribute(sender):
                raise

    # Another sender may change the attributes, to redirect the mail for example. Stored MIME would undo that.
    if _builds_its_own_mime(message) or (for_plain_smtp and _holds_mime_objects(message)):
        _refuse_if_too_large(mime)
        stored["own_mime"] = values.dump(built)
    else:
        stored["pinned_headers"] = {name: str(mime[name]) for name in _PINNED_HEADERS}

    listed = standard["to"] + standard["cc"] + standard["bcc"]
    chosen = addresses(message.recipients())
    if chosen != listed:
        stored["added_recipients"] = [each for each in chosen if each not in listed]
        stored["removed_recipients"] = [each for each in listed if each not in chosen]
    return Packed(zlib.compress(json.dumps(stored).encode(), level=1), str(mime.get("Message-ID", "")))


def unpack(packed: bytes) -> QueuedMessage:
    stored = json.loads(zlib.decompress(packed))
    message = QueuedMessage()
    for name, dumped in stored["attributes"].items():
        setattr(message, name, values.load(dumped))
    message.alternatives = [EmailAlternative(*each) for each in message.alternatives]
    message.attachments = [EmailAttachment(*each) if isinstance(each, list) else each for each in message.attachments]
    message._pinned_headers = stored.get("pinned_headers", {})
    message._own_mime = values.load(stored.get("own_mime"))
    message._added_recipients = stored.get("added_recipients", [])
    message._removed_recipients = stored.get("removed_recipients", [])
    return message


def addresses(given: Iterable[Any] | None) -> list[str]:
    return [_address(each) for each in given or () if each]


def _address(given: Any) -> str:
    """Django 5.2 also delivers to a pair of a name and an address."""
    return formataddr(given) if isinstance(given, tuple) else str(given)


def _builds_its_own_mime(message: EmailMessage) -> bool:
    """As one does that signs or encrypts it, or renders its text only then."""
    owners = [message, *(kind for kind in type(message).__mro__ if kind not in _DJANGOS_CLASSES)]
    overrides = [value for owner in owners for name, value in vars(owner).items() if name in _BUILDERS]
    return any(not isinstance(value, str) for value in overrides)


def _holds_mime_objects(message: EmailMessage) -> bool:
    """A ready-made part or a ``Charset`` is stored as text, and from that Django would encode it differently."""
    contents = [each[1] if isinstance(each, tuple) else each for each in message.attachments]
    return any(isinstance(each, Message | EmailMessage | Charset) for each in [*contents, message.encoding])


def _standard_attributes(message: EmailMessage) -> dict[str, Any]:
    found: dict[str, Any] = {name: addresses(getattr(message, name)) for name in _ADDRESS_LISTS}
    return found | {
        "from_email": _address(message.from_email),
        "subject": None if message.subject is None else str(message.subject),
        "extra_headers": {name: _header_value(value) for name, value in message.extra_headers.items()},
        "body": message.body,
        "content_subtype": message.content_subtype,
        "encoding": message.encoding and str(message.encoding),
        "alternatives": message.alternatives if isinstance(message, EmailMultiAlternatives) else [],
        "attachments": message.attachments,
    }


def _header_value(value: object) -> object:
    return value if value is None or isinstance(value, int | datetime) else str(value)


def _further_attributes(message: EmailMessage, standard: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Those that the caller or a subclass has set, such as Anymail's ``tags``."""
    found: dict[str, Any] = {}
    for owner in reversed(type(message).__mro__):
        if owner not in _DJANGOS_CLASSES:
            # What has `__get__` is a method or a property.
            found |= {name: value for name, value in vars(owner).items() if not hasattr(value, "__get__")}
    for name, value in (found | vars(message)).items():
        is_known = name in standard or name in _NOT_OF_THE_MAIL
        is_a_class = isinstance(value, type)  # as Anymail's UNSET is
        if not (is_known or is_a_class or name.startswith("_")):
            yield name, value


def _dumped(name: str, value: object) -> Any:
    try:
        return values.dump(value)
    except values.Unstorable as kind:
        raise InvalidJob(
            f"The mail cannot be stored, because its attribute {name!r} holds a value of type {kind}. "
            "Use plain data there, or delete the attribute if QUEUEOPS['MAIL_BACKEND'] does not read it."
        ) from None


def _refuse_if_too_large(content: object) -> None:
    size = values.size_of(content)
    if size > MOST_BYTES:
        raise InvalidJob(
            f"The mail is too large: it has {size:,} bytes with its attachments, and the limit is "
            f"{MOST_BYTES // 1_000_000} MB. Send a link to the file instead."
        )
