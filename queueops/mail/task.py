"""The task that sends a mail. Importing this module declares it, so nothing does that until it is needed."""

import copy
from collections.abc import Sequence
from typing import Any, cast

from django.core.mail import EmailMessage
from django.core.mail.backends import smtp

from queueops.context import Context
from queueops.declare import task
from queueops.exceptions import GiveUp
from queueops.mail import by_backend, by_smtp, messages, senders
from queueops.mail.rounds import Round
from queueops.queries.jobs.mail import packed_message
from queueops.rules import mail
from queueops.rules.requests import Request
from queueops.rules.text import storable
from queueops.store.jobs.mail import enqueue_all

_HEADER_SHOWN = 500  # characters


@task(name=mail.TASK, takes_context=True)
def send(
    context: Context,
    subject: str,
    to: Sequence[str] = (),
    cc: Sequence[str] = (),
    bcc: Sequence[str] = (),
    message_id: str = "",
) -> None:
    """Send a mail that was given to queueops.mail.EmailBackend. The arguments only say which mail it is."""
    message = _message_of(context.job_id)
    this_round = Round(context)
    if this_round.still_waiting == []:
        return
    sender = senders.create()
    if senders.is_plain_smtp(type(sender)):
        by_smtp.send(cast(smtp.EmailBackend, sender), message, this_round)
    else:
        by_backend.send(sender, message, this_round)


send.why_not_by_hand = (
    "A mail job is made only by sending a mail through queueops.mail.EmailBackend. Its message is not among its "
    "arguments, so it cannot be enqueued, copied or mended. Requeue it, or send a new mail."
)


def _message_of(job_id: int) -> messages.QueuedMessage:
    packed = packed_message(job_id)
    if not packed:
        raise GiveUp(f"This job has no message. {send.why_not_by_hand}")
    return messages.unpack(packed)


def enqueue(mails: Sequence[EmailMessage]) -> None:
    sender = senders.sender_class()
    jobs = []
    for message in mails:  # All are packed first, so that no transaction waits for that.
        packed = messages.pack(message, sender)
        # The provider behind an HTTP API makes a Message-ID of its own.
        message_id = packed.message_id if senders.is_plain_smtp(sender) else ""
        jobs.append((_request(message, message_id), packed.data))
    enqueue_all(jobs)


def _request(message: EmailMessage, message_id: str) -> Request:
    shown: dict[str, Any] = {"subject": storable(str(message.subject), _HEADER_SHOWN)}
    for name in ("to", "cc", "bcc"):
        if addresses := messages.addresses(getattr(message, name)):
            shown[name] = addresses
    if message_id:
        shown["message_id"] = storable(message_id, _HEADER_SHOWN)
    allowed = copy.copy(send)
    allowed.why_not_by_hand = ""
    return allowed.request((), shown, own_errors=True)
