"""For tests that want queued mail to go through ``QUEUEOPS["MAIL_BACKEND"]``, and not into ``mail.outbox``."""

from django.test.utils import TestContextDecorator

from queueops.mail import senders

__all__ = ["really_send"]


class really_send(TestContextDecorator):
    """Lets a test send through `QUEUEOPS["MAIL_BACKEND"]`. Use it as you would `override_settings`."""

    def enable(self) -> None:
        senders.tests_that_really_send.append(self)

    def disable(self) -> None:
        senders.tests_that_really_send.remove(self)
