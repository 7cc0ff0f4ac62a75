"""What Django's SMTP backend would send for a message. Django 6.0 changed how it works that out."""

import email.policy
from email.message import Message
from typing import Any

import django
from django.conf import settings
from django.core.mail import EmailMessage
from django.core.mail.backends import smtp


def mime_of(message: EmailMessage) -> Message:
    any_version: Any = message
    built: Message = any_version.message(policy=email.policy.SMTP) if django.VERSION >= (6, 0) else message.message()
    return built


def bytes_of(mime: Any) -> bytes:
    return bytes(mime.as_bytes() if django.VERSION >= (6, 0) else mime.as_bytes(linesep="\r\n"))


def envelope_of(message: EmailMessage) -> tuple[str, list[str]]:
    """The sender's address, and each recipient's, once. Raises ``ValueError`` for a bad one."""
    encoding = message.encoding or settings.DEFAULT_CHARSET
    recipients = [_address(each, encoding) for each in message.recipients()]
    return _address(message.from_email, encoding), list(dict.fromkeys(recipients))


def _address(address: str, encoding: str) -> str:
    if django.VERSION >= (6, 0):
        backend: Any = smtp.EmailBackend(alias="queueops", host="unused")  # It never connects.
        return str(backend.prep_address(address))
    from django.core.mail.message import sanitize_address

    return sanitize_address(address, encoding)
