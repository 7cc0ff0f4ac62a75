"""Hand a message to Apprise, in a process of its own: whatever a service or its client does, it can be killed."""

import functools
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec

from queueops.delivery import sender
from queueops.rules.alerts import Message
from queueops.rules.channels import SEND_WITHIN, Channel


def faults(channels: tuple[Channel, ...]) -> list[str]:
    """A sentence for each reason why these channels cannot be used. It sends nothing."""
    if channels and not find_spec("apprise"):
        return ["QUEUEOPS['ALERTS'] needs Apprise. Install it with: pip install 'queueops[alerts]'"]
    return [
        f"Apprise cannot use the URL of {channel.name} in QUEUEOPS['ALERTS']. Compare it with that service's page in "
        "Apprise's documentation, which also says if the service needs another package. Give each URL as an item of "
        "its own; in QUEUEOPS_ALERTS, put spaces between them."
        for channel in channels
        if not sender.understands(channel.url)
    ]


@functools.cache
def keeps_incidents(channel: Channel) -> bool:
    """Whether it is a paging service, such as PagerDuty."""
    return sender.keeps_incidents(channel.url)


class Delivery:
    """One try. Ask for its ``outcome`` until it has one, and then ``close`` it."""

    def __init__(self, channel: Channel, message: Message) -> None:
        self._deadline = time.monotonic() + SEND_WITHIN
        order = {"url": channel.url, "seconds": SEND_WITHIN + 1, "path": list(map(str, sys.path)), **message._asdict()}
        self._process: subprocess.Popen[bytes] | None = None
        with suppress(OSError):
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-Wignore", sender.__file__],
                env=os.environ | {sender.ORDER: json.dumps(order)},  # Other users could read a command line.
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def outcome(self) -> str | None:
        """None while it goes on. Then what went wrong, which is empty if the message has arrived."""
        if self._process is None:
            return "no process could be started to send it"
        if (code := self._process.poll()) is None and time.monotonic() < self._deadline:
            return None
        if code in (None, sender.TIMED_OUT):
            return f"no answer within {SEND_WITHIN:g} s"
        said = self._process.communicate()[0].decode(errors="replace").rpartition("\n")[2]
        if code == sender.FAILED:
            return said
        return f"the sending process ended with code {code}" if code else ""

    def close(self) -> None:
        if self._process:
            with self._process:
                self._process.kill()
