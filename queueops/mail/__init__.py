"""Django's mail as jobs: ``EMAIL_BACKEND = "queueops.mail.EmailBackend"``. Importable before Django is set up."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.mail import EmailMessage
from django.core.mail.backends.base import BaseEmailBackend
from django.db import Error

from queueops.exceptions import InvalidJob
from queueops.mail import senders
from queueops.mail.messages import QueuedMessage

__all__ = ["EmailBackend"]

logger = logging.getLogger("queueops.mail")


class EmailBackend(BaseEmailBackend):
    """Makes a job of each message, in your transaction. A worker sends it through `QUEUEOPS["MAIL_BACKEND"]`."""

    is_queueops = True

    def __init__(self, fail_silently: bool = False, *, alias: str | None = None, **options: Any) -> None:
        # Django itself passes username=None, and names that begin with an underscore.
        given = sorted(name for name, value in options.items() if value is not None and not name.startswith("_"))
        if given:
            raise ImproperlyConfigured(
                f"queueops.mail.EmailBackend cannot take {', '.join(given)}: a worker sends the mail, with the "
                "settings of QUEUEOPS['MAIL_BACKEND']. Set them there, or send this mail through another backend."
            )
        super().__init__(alias=alias)
        self.fail_silently = fail_silently

    def send_messages(self, email_messages: Sequence[EmailMessage]) -> int:
        """Enqueue all the messages or none. Returns how many were taken, which does not say that they will arrive."""
        reports: list[EmailMessage] = []
        others: list[EmailMessage] = []
        for message in email_messages:
            _refuse_a_loop(message)
            if _is_for_the_admins(message):
                reports.append(message)
            elif message.recipients():
                others.append(message)

        taken = 0
        if others:
            from queueops.mail import task  # It imports the models, and declares the task.

            with self._unless_silent(Error, InvalidJob):
                task.enqueue(others)
                taken += len(others)
        if reports:
            with self._unless_silent(Exception):
                taken += senders.create().send_messages(reports) or 0
        return taken

    @contextmanager
    def _unless_silent(self, *kinds: type[Exception]) -> Iterator[None]:
        try:
            yield
        except kinds as error:
            if not self.fail_silently:
                raise
            # A handler that mails errors would be called again for an error. The message of one could quote the mail.
            logger.warning("A mail was dropped because of fail_silently. The error: %s.", type(error).__name__)


def _refuse_a_loop(message: EmailMessage) -> None:
    if isinstance(message, QueuedMessage):
        raise ImproperlyConfigured(
            "QUEUEOPS['MAIL_BACKEND'] has handed the mail back to queueops, so it would be enqueued for ever. "
            "Name a backend that sends it."
        )


def _is_for_the_admins(message: EmailMessage) -> bool:
    """Whether it is what ``mail_admins`` makes. That is sent at once, and is no job.

    An error report must get out when the database is down, its transaction rolls back, or no worker runs.
    And if it were a job, its failure could be reported by another one, without end.
    """
    admins = [admin[1] if isinstance(admin, tuple | list) else admin for admin in settings.ADMINS]
    return (
        bool(admins)
        and message.recipients() == admins
        and message.from_email == settings.SERVER_EMAIL
        and str(message.subject).startswith(str(settings.EMAIL_SUBJECT_PREFIX))
    )
