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

_SUBJECT_SHOWN = 500  # characters


@task(name=mail.TASK, takes_context=True)
def send(
    context: Context, subject: str, to: Sequence[str] = (), cc: Sequence[str] = (), bcc: Sequence[str] = ()
) -> None:
    """Send a mail that was given to queueops.mail.EmailBackend. The arguments only say which mail it is."""
    packed = packed_message(context.job_id)
    if not packed:
        raise GiveUp(f"This job has no message. {send.why_not_by_hand}")
    this_round = Round(context)
    if this_round.still_waiting == []:
        return
    message = messages.unpack(packed)
    sender = senders.create()
    if senders.is_plain_smtp(type(sender)):
        by_smtp.send(cast(smtp.EmailBackend, sender), message, this_round)
    else:
        by_backend.send(sender, message, this_round)


send.why_not_by_hand = (
    "A mail job is made only by sending a mail through queueops.mail.EmailBackend. Its message is not among its "
    "arguments, so it cannot be enqueued, copied or mended. Requeue it, or send a new mail."
)


def enqueue(mails: Sequence[EmailMessage]) -> None:
    for_plain_smtp = senders.is_plain_smtp(senders.sender_class())
    # All are packed first, so that no transaction waits for that.
    enqueue_all([(_request(each), messages.pack(each, for_plain_smtp=for_plain_smtp)) for each in mails])


def _request(message: EmailMessage) -> Request:
    shown: dict[str, Any] = {"subject": storable(str(message.subject), _SUBJECT_SHOWN)}
    for name in ("to", "cc", "bcc"):
        if addresses := [str(address) for address in getattr(message, name) if address]:
            shown[name] = addresses
    allowed = copy.copy(send)
    allowed.why_not_by_hand = ""
    return allowed.request((), shown, own_errors=True)
