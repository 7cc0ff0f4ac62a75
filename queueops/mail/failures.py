"""What a sender's error means for its job: try again, give up, or ask a person."""

import re
import smtplib
import socket
import ssl
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from email.message import Message

from django.core.exceptions import ImproperlyConfigured

from queueops.exceptions import GiveUp, UncertainOutcome
from queueops.mail.messages import QueuedMessage
from queueops.rules.secrets.masks import MASKED
from queueops.rules.text import message_of

_MOST_CHARACTERS = 500  # of an error's message
_QUOTE_LENGTH = 12  # So many characters in a row that are also in the mail count as a quote of it.
_OPEN_HEADERS = ("from", "to", "cc", "subject", "date", "message-id")  # which an answer may quote

_NEVER_CONNECTED = (ConnectionRefusedError, socket.gaierror, ssl.SSLCertVerificationError, smtplib.SMTPConnectError)
_CUT_OFF = (ConnectionError, TimeoutError, ssl.SSLError, smtplib.SMTPServerDisconnected)
# The errors of libraries that need not be installed, by the names of their classes.
_NEVER_CONNECTED_BY_NAME = {"ConnectTimeout", "ConnectTimeoutError"}
_REFUSED_BY_NAME = {
    "AnymailInvalidAddress",
    "AnymailRecipientsRefused",
    "AnymailSerializationError",
    "AnymailUnsupportedFeature",
}
_HTTP_TRY_LATER = (408, 429, 503)


class NotSent(Exception):
    """The mail is known not to have been accepted."""


class MailDeferred(NotSent):
    """Another attempt may succeed."""


class MailRefused(NotSent, GiveUp):
    """No further attempt can succeed."""


def for_replies(codes: Iterable[int]) -> type[NotSent]:
    """What these SMTP replies, none of which accepts, come to."""
    return MailRefused if all(500 <= code < 600 for code in codes) else MailDeferred


def before_acceptance(message: QueuedMessage) -> "_ErrorsReplaced":
    """For code that cannot have delivered the mail, whatever it raises."""
    return _ErrorsReplaced(message, may_deliver=False)


def during_acceptance(message: QueuedMessage) -> "_ErrorsReplaced":
    """For code that delivers the mail. An error that does not prove otherwise may have come after that."""
    return _ErrorsReplaced(message, may_deliver=True)


@dataclass(frozen=True)
class _ErrorsReplaced:
    """Raises our error in place of the sender's, whose text and variables may hold the mail.

    With ``@contextmanager``, the sender's error would still be a variable in the traceback, for Sentry to report.
    """

    message: QueuedMessage
    may_deliver: bool

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, Exception) or isinstance(error, NotSent):
            return
        said = _in_words(error, self.message)
        meaning = _known_meaning(error)
        del error  # This frame is in our error's traceback too.
        if meaning is None and self.may_deliver:
            raise UncertainOutcome(f"The mail may have been sent. {said}") from None
        raise (meaning or MailDeferred)(said) from None


def _known_meaning(error: Exception) -> type[NotSent] | None:
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        return for_replies(code for code, _ in error.recipients.values())
    if isinstance(error, smtplib.SMTPResponseException):
        # smtplib makes up a 500 for a reply that is too long to read, and raises that with the base class.
        is_a_reply = type(error) is not smtplib.SMTPResponseException and 400 <= error.smtp_code < 600
        return for_replies([error.smtp_code]) if is_a_reply else None
    if isinstance(error, ImproperlyConfigured) or type(error).__name__ in _REFUSED_BY_NAME:
        return MailRefused
    status = getattr(error, "status_code", None)
    if isinstance(status, int):
        if status in _HTTP_TRY_LATER:
            return MailDeferred
        return MailRefused if 400 <= status < 500 else None
    return MailDeferred if _never_connected(error) else None


def _never_connected(error: BaseException | None) -> bool:
    """HTTP clients wrap the socket's error in their own. The latest one decides, since a sender may try two hosts."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, _NEVER_CONNECTED) or type(error).__name__ in _NEVER_CONNECTED_BY_NAME:
            return True
        if isinstance(error, _CUT_OFF):
            return False
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return False


def _in_words(error: Exception, message: QueuedMessage) -> str:
    if isinstance(error, smtplib.SMTPResponseException):
        return f"{type(error).__name__}: {error.smtp_code} {without_quotes(text_of(error.smtp_error), message)}"
    return f"{type(error).__name__}: {without_quotes(message_of(error), message)}"


def text_of(reply: bytes | str) -> str:
    text = reply.decode(errors="replace") if isinstance(reply, bytes) else reply
    return " ".join(text.split())[:_MOST_CHARACTERS]


def without_quotes(said: str, message: QueuedMessage) -> str:
    """Mask each word of an answer that quotes the mail, as a spam filter does with the link that it objects to."""
    said = text_of(said)
    content = "\n".join(_texts(message.hidden_content())).lower()
    quoted: set[int] = set()
    for start in range(len(said) - _QUOTE_LENGTH + 1):
        if said[start : start + _QUOTE_LENGTH].lower() in content:
            quoted.update(range(start, start + _QUOTE_LENGTH))
    for code in re.finditer(r"\b(?=\w*\d)\w{4,}", said):  # such as a one-time password
        if code[0].lower() in content:
            quoted.update(range(*code.span()))
    return re.sub(r"\S+", lambda word: word[0] if quoted.isdisjoint(range(*word.span())) else MASKED, said)


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _texts(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, Message):
        for part in value.walk():
            yield from (str(text) for name, text in part.items() if name.lower() not in _OPEN_HEADERS)
            if part.get_content_maintype() == "text" and isinstance(text := part.get_payload(decode=True), bytes):
                yield text.decode(errors="replace")
