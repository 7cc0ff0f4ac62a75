"""The *sender*: the second backend, which ``QUEUEOPS["MAIL_BACKEND"]`` names and which really sends the mail."""

import sys
from typing import Any

from django.core import mail
from django.core.exceptions import ImproperlyConfigured
from django.core.mail.backends import locmem, smtp
from django.core.mail.backends.base import BaseEmailBackend
from django.utils.module_loading import import_string

from queueops import conf

SMTP_TIMEOUT = 120  # seconds. Django's own default is to wait for ever.
_SMTP = "django.core.mail.backends.smtp.EmailBackend"
_SETTING = "QUEUEOPS['MAIL_BACKEND']"

tests_that_really_send: list[object] = []


def create() -> BaseEmailBackend:
    sender_class()  # for its refusals
    name = conf.config().mail_backend
    if _is_in_a_test() and not tests_that_really_send:
        return locmem.EmailBackend(alias=None if conf.mailers() is None else name)
    sender: BaseEmailBackend
    if conf.mailers() is None:
        sender = mail.get_connection(name or _SMTP)
    else:
        django_mail: Any = mail  # Only Django 6.1 has `mailers`.
        sender = django_mail.mailers[name]
    if isinstance(sender, smtp.EmailBackend) and sender.timeout is None:
        sender.timeout = SMTP_TIMEOUT
    return sender


def sender_class() -> type[BaseEmailBackend]:
    """Raises ``ImproperlyConfigured``. It makes no instance, since only workers need have the sender's credentials."""
    path = _path()
    try:
        found = import_string(path)
    except ImportError as error:
        raise ImproperlyConfigured(f"{_SETTING} leads to {path!r}, which does not import: {error}.") from error
    if not (isinstance(found, type) and issubclass(found, BaseEmailBackend)):
        raise ImproperlyConfigured(f"{_SETTING} leads to {path!r}, which is no mail backend.")
    if getattr(found, "is_queueops", False):
        raise ImproperlyConfigured(
            f"{_SETTING} leads to {path!r}, which would only enqueue the mail again. Name the backend that sends it."
        )
    return found


def is_plain_smtp(sender: type[BaseEmailBackend]) -> bool:
    """Whether it sends as Django's SMTP backend does. A subclass may still connect in a way of its own."""
    if not issubclass(sender, smtp.EmailBackend):
        return False
    methods = ("send_messages", "_send", "prep_address")  # Django 6.0 has brought the last.
    return all(getattr(sender, name, None) is getattr(smtp.EmailBackend, name, None) for name in methods)


def may_read_any_attribute(sender: type[BaseEmailBackend]) -> bool:
    """Django's own backends read only the attributes that Django gives a message."""
    return not (is_plain_smtp(sender) or sender.__module__.startswith("django.core.mail.backends."))


def _is_in_a_test() -> bool:
    """Whether Django's test runner, or pytest-django, has replaced the mail backends that it knows of.

    ``mail.outbox`` does not tell: any use of the locmem backend makes it, and then a real site would lose its mail.
    """
    state = getattr(sys.modules.get("django.test.utils"), "_TestState", None)
    return hasattr(state, "saved_data")


def _path() -> str:
    name = conf.config().mail_backend
    mailers = conf.mailers()
    if mailers is None:
        return name or _SMTP
    if name is None or name not in mailers:
        raise ImproperlyConfigured(
            f"With MAILERS, {_SETTING} must be the alias of the mailer that sends, such as 'smtp', not {name!r}. "
            f"MAILERS has {', '.join(map(repr, mailers)) or 'none'}."
        )
    return str(mailers[name].get("BACKEND", _SMTP))
