"""Send a mail through any other backend, whose whole ``send_messages`` is then the side effect."""

import logging
from contextlib import suppress
from typing import Any

from django.core.mail.backends.base import BaseEmailBackend

from queueops.mail import failures
from queueops.mail.messages import QueuedMessage
from queueops.mail.rounds import Round

logger = logging.getLogger("queueops.mail")


def send(sender: BaseEmailBackend, message: QueuedMessage, this_round: Round) -> None:
    if this_round.still_waiting:
        raise failures.MailRefused(
            f"Not sent to {', '.join(this_round.still_waiting)}. The other recipients have got it, and only "
            "Django's SMTP backend can leave them out. QUEUEOPS['MAIL_BACKEND'] has changed since then."
        )
    try:
        with failures.before_acceptance(message):
            sender.open()
        this_round.send(lambda: _hand_over(sender, message))
    finally:
        with suppress(Exception):  # The mail's fate is settled by now.
            sender.close()


def _hand_over(sender: BaseEmailBackend, message: QueuedMessage) -> dict[str, Any] | None:
    with failures.during_acceptance(message):
        sent = sender.send_messages([message])
    if sent == 0:
        raise failures.MailRefused("QUEUEOPS['MAIL_BACKEND'] says that it has sent nothing, and gives no reason.")
    status = getattr(message, "anymail_status", None)
    if status is None:
        return None
    answers = status.recipients.items()
    refused = [recipient for recipient, answer in answers if answer.status in ("failed", "invalid", "rejected")]
    if refused:
        logger.warning("Not sent to %s, whom the provider has refused.", ", ".join(refused))
    return {"refused": refused}
