"""Pack a message for its job, and unpack it in the worker.

What is stored are the message's attributes, since the backends of HTTP APIs read those and never its MIME.
"""

import email
import email.message
import email.policy
import json
import zlib
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from django.core.mail import EmailAlternative, EmailAttachment, EmailMessage, EmailMultiAlternatives

from queueops.exceptions import InvalidJob
from queueops.mail import values, wire

MOST_BYTES = 25_000_000

_DJANGOS_CLASSES = (EmailMessage, EmailMultiAlternatives)
_ADDRESS_LISTS = ("to", "cc", "bcc", "reply_to")
_PINNED_HEADERS = ("Date", "Message-ID")  # which Django would make afresh for each attempt
_NOT_OF_THE_MAIL = ("connection", "anymail_status")


class QueuedMessage(EmailMultiAlternatives):
    """A message as the sender gets it."""

    _pinned_headers: dict[str, str]
    # A subclass may sign or encrypt its MIME, or choose its recipients. So for a subclass these two are stored too.
    _own_mime: bytes | None
    _own_recipients: list[str] | None

    def message(self, **options: Any) -> Any:
        if self._own_mime is not None:
            policy = options.get("policy", email.policy.default).clone(refold_source="none")
            return email.message_from_bytes(self._own_mime, _ParsedMime, policy=policy)
        mime = super().message(**options)
        for name, value in self._pinned_headers.items():
            mime.replace_header(name, value)
        return mime

    def recipients(self) -> list[str]:
        return super().recipients() if self._own_recipients is None else self._own_recipients

    def as_sent_by_smtp(self) -> bytes:
        return self._own_mime or wire.bytes_of(wire.mime_of(self))


class _ParsedMime(email.message.EmailMessage):
    def as_bytes(self, unixfrom: bool = False, policy: Any = None, linesep: str | None = None) -> bytes:
        """Backends for Django 5.2 pass ``linesep``."""
        return super().as_bytes(unixfrom, self.policy.clone(linesep=linesep) if linesep else policy)


def pack(message: EmailMessage, *, for_plain_smtp: bool) -> bytes:
    """Raises ``InvalidJob``, and whatever Django raises for a message that it cannot build."""
    standard = _standard_attributes(message)
    further = dict(_further_attributes(message, standard))
    _refuse_if_too_large([standard, further])
    mime = wire.mime_of(message)
    built = wire.bytes_of(mime)
    if for_plain_smtp:
        wire.envelope_of(message)  # for its refusal of a bad address

    stored: dict[str, Any] = {"attributes": {name: _dumped(name, value) for name, value in standard.items()}}
    for name, value in further.items():
        try:
            stored["attributes"][name] = _dumped(name, value)
        except InvalidJob:
            if not for_plain_smtp:  # which reads no further attribute
                raise
    if type(message) in _DJANGOS_CLASSES:
        stored["pinned_headers"] = {name: str(mime[name]) for name in _PINNED_HEADERS}
    else:
        _refuse_if_too_large(mime)
        stored["own_mime"] = values.dump(built)
        if type(message).recipients is not EmailMessage.recipients:
            stored["own_recipients"] = list(map(str, message.recipients()))
    return zlib.compress(json.dumps(stored).encode(), level=1)


def unpack(packed: bytes) -> QueuedMessage:
    stored = json.loads(zlib.decompress(packed))
    message = QueuedMessage()
    for name, dumped in stored["attributes"].items():
        setattr(message, name, values.load(dumped))
    message.alternatives = [EmailAlternative(*each) for each in message.alternatives]
    message.attachments = [EmailAttachment(*each) if isinstance(each, list) else each for each in message.attachments]
    message._pinned_headers = stored.get("pinned_headers", {})
    message._own_mime = values.load(stored.get("own_mime"))
    message._own_recipients = stored.get("own_recipients")
    return message


def _standard_attributes(message: EmailMessage) -> dict[str, Any]:
    found: dict[str, Any] = {name: [str(each) for each in getattr(message, name) if each] for name in _ADDRESS_LISTS}
    return found | {
        "from_email": str(message.from_email),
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
