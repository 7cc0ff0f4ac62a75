"""A real SMTP server on loopback, whose answers a test chooses."""

import asyncio
import email
import email.policy
import socket
import threading
from typing import NamedTuple

import django
from aiosmtpd.smtp import SMTP

from tests.support.servers import HOST

OURS = "queueops.mail.EmailBackend"
DJANGOS = "django.core.mail.backends.smtp.EmailBackend"
HAS_MAILERS = django.VERSION >= (6, 1)
HANG_UP = "hang up"
NEVER_ANSWER = "never answer"


class Mail(NamedTuple):
    sender: str
    recipients: list[str]
    data: bytes

    @property
    def parsed(self):
        return email.message_from_bytes(self.data, policy=email.policy.default)


class Server:
    """Its port is bound from the start, and refuses connections until `listen`."""

    def __init__(self):
        self.accepted = []
        self.seen = []  # Also the mails that it has refused, or not answered.
        self._answers = {}
        self._socket = socket.socket()
        self._socket.bind((HOST, 0))
        self.port = self._socket.getsockname()[1]
        self._thread = None

    def settings(self, sender=DJANGOS, **options):
        """Those of a project that queues its mail, and sends it here. QUEUEOPS is among them."""
        options = {"host": HOST, "port": self.port, **options}
        if HAS_MAILERS:
            sending = {"BACKEND": sender, "OPTIONS": options if "smtp" in sender.lower() else {}}
            return {"MAILERS": {"default": {"BACKEND": OURS}, "real": sending}, "QUEUEOPS": {"MAIL_BACKEND": "real"}}
        named = {f"EMAIL_{name.upper()}": value for name, value in options.items()}
        return {"EMAIL_BACKEND": OURS, **named, "QUEUEOPS": {} if sender == DJANGOS else {"MAIL_BACKEND": sender}}

    def answer(self, to, *replies):
        """Its next replies to "MAIL", "DATA" or a recipient's address. After those it accepts."""
        self._answers[to] = list(replies)

    def has_answers_for(self, to):
        return bool(self._answers[to])

    @property
    def got_it(self):
        return [recipient for mail in self.accepted for recipient in mail.recipients]

    def listen(self):
        self._socket.listen()
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def close(self):
        if self._thread:
            self._loop.call_soon_threadsafe(self._stopping.set)
            self._thread.join()
        self._socket.close()

    def _run(self):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self):
        listener = await self._loop.create_server(lambda: SMTP(self, hostname="test"), sock=self._socket)
        await self._stopping.wait()
        listener.close()

    async def _reply(self, server, to):
        replies = self._answers.get(to)
        reply = replies.pop(0) if replies else "250 OK"
        if reply == HANG_UP:
            server.transport.abort()
        if reply in (HANG_UP, NEVER_ANSWER):
            await asyncio.Event().wait()
        return reply

    async def handle_MAIL(self, server, session, envelope, address, options):
        envelope.mail_from = address
        return await self._reply(server, "MAIL")

    async def handle_RCPT(self, server, session, envelope, address, options):
        reply = await self._reply(server, address)
        if reply.startswith("250"):
            envelope.rcpt_tos.append(address)
        return reply

    async def handle_DATA(self, server, session, envelope):
        mail = Mail(envelope.mail_from, envelope.rcpt_tos, envelope.original_content)
        self.seen.append(mail)
        reply = await self._reply(server, "DATA")
        if reply.startswith("250"):
            self.accepted.append(mail)
        return reply
