"""Send a mail over the connection of Django's SMTP backend, one command at a time.

The backend's own ``send_messages`` would hide which recipients were refused, and how far a broken transfer got.
A server cannot accept a mail before the dot that ends it, so only that dot is the side effect.
"""

import re
import smtplib
from contextlib import suppress
from typing import Any

from django.core.mail.backends import smtp

from queueops.mail import failures, wire
from queueops.mail.messages import QueuedMessage
from queueops.mail.rounds import LeftOut, Round

_PIECE_BYTES = 65_536  # The socket's timeout is for a whole write, however long that is.
_CLOSING = 421  # the reply with which a server hangs up


def send(sender: smtp.EmailBackend, message: QueuedMessage, this_round: Round) -> None:
    try:
        left_out = _transfer(sender, message, this_round)
    except BaseException:
        if sender.connection:
            sender.connection.close()  # In the middle of a mail, the server would take QUIT for more of its text.
        raise
    finally:
        with suppress(OSError):  # The mail's fate is settled by now.
            sender.close()
    if left_out:
        said = f"Not sent to {', '.join(map(str, left_out))}."
        if len(left_out) < len(wire.envelope_of(message)[1]):
            said += " Every other recipient has got it, and will not get it again."
        raise failures.for_replies(each.code for each in left_out)(said)


def _transfer(sender: smtp.EmailBackend, message: QueuedMessage, this_round: Round) -> list[LeftOut]:
    with failures.before_acceptance(message):
        from_address, everyone = wire.envelope_of(message)
        recipients = this_round.still_waiting or everyone
        size = len(message.as_sent_by_smtp)  # Error trackers report variables, so none here holds the text.
        sender.open()
        server = sender.connection
        assert server
        _begin(server, from_address, size)
        left_out = _offer(server, recipients)
    if len(left_out) == len(recipients):
        return left_out
    if left_out:
        this_round.leave_out(left_out)
    with failures.before_acceptance(message):
        _upload(server, message.as_sent_by_smtp)
    this_round.send(lambda: _finish(server, message))
    return left_out


def _begin(server: smtplib.SMTP, from_address: str, size: int) -> None:
    server.ehlo_or_helo_if_needed()
    options = [f"size={size}"] if server.has_extn("size") else []
    code, reply = server.mail(from_address, options)
    if code != 250:
        raise smtplib.SMTPSenderRefused(code, reply, from_address)


def _offer(server: smtplib.SMTP, recipients: list[str]) -> list[LeftOut]:
    left_out = []
    for recipient in recipients:
        code, reply = server.rcpt(recipient)
        if code == _CLOSING:
            raise failures.MailDeferred(f"The server hung up: {code} {failures.text_of(reply)}")
        if code not in (250, 251):
            left_out.append(LeftOut(recipient, code, failures.text_of(reply)))
    return left_out


def _upload(server: smtplib.SMTP, data: bytes) -> None:
    """Send all of the mail but the dot that ends it."""
    code, reply = server.docmd("DATA")
    if code != 354:
        raise smtplib.SMTPDataError(code, reply)
    data = re.sub(rb"(?m)^\.", b"..", data)
    if not data.endswith(b"\r\n"):
        data += b"\r\n"
    for start in range(0, len(data), _PIECE_BYTES):
        server.send(data[start : start + _PIECE_BYTES])


def _finish(server: smtplib.SMTP, message: QueuedMessage) -> dict[str, Any]:
    with failures.during_acceptance(message):
        reply = _send_the_dot(server)
    return {"reply": f"250 {failures.without_quotes(reply, message)}"}


def _send_the_dot(server: smtplib.SMTP) -> str:
    """A refusal may quote the mail. As a variable of this frame, it stays out of our error's traceback."""
    code, reply = server.docmd(".")
    if code != 250:
        raise smtplib.SMTPDataError(code, reply)
    return failures.text_of(reply)
