"""Backends for MAIL_BACKEND, and a mail to send through them."""

from django.core.mail import EmailMessage
from django.core.mail.backends import smtp
from django.core.mail.backends.base import BaseEmailBackend

import queueops.mail
from queueops.models import Job

ANN, BOB, CY = "ann@example.com", "bob@example.com", "cy@example.com"
TOKEN = "d3k9zq-5f1e0c77aa42b6"
LINK = f"https://shop.example.com/reset/MQ/{TOKEN}/"


def send(*to, **more):
    """Returns the job."""
    assert EmailMessage("Welcome", f"Open {LINK} or type 481516.", "shop@example.com", to or [ANN], **more).send() == 1
    return Job.objects.latest("id")


class Api(BaseEmailBackend):
    """Reads a message's attributes, as the backends of HTTP APIs do."""

    got = []
    errors = []

    def send_messages(self, messages):
        if self.errors:
            raise self.errors.pop(0)
        self.got.extend(messages)
        return len(messages)


class Declining(BaseEmailBackend):
    def send_messages(self, messages):
        return 0


class RedirectingSmtp(smtp.EmailBackend):
    """As on a staging site."""

    def send_messages(self, messages):
        for message in messages:
            message.to = ["staging@example.com"]
        return super().send_messages(messages)


class ReaddressingSmtp(smtp.EmailBackend):
    def prep_address(self, address, force_ascii=True):
        return super().prep_address(address, force_ascii).replace("@", "@staging.")


class HandingBack(BaseEmailBackend):
    def send_messages(self, messages):
        return queueops.mail.EmailBackend().send_messages(messages)
