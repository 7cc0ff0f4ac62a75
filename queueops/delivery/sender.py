"""The program that sends one message. It needs neither Django nor the project, and is all that touches Apprise."""

import json
import logging
import os
import re
import sys
import threading
import warnings
from logging.handlers import BufferingHandler
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from apprise import Apprise

ORDER = "QUEUEOPS_MESSAGE"  # the environment variable that says what to send, and where
FAILED = 3  # the exit code with which the last line of output says why
TIMED_OUT = 4


def _service(url: str) -> "Apprise | None":
    """Apprise splits a text with several URLs, but a channel is one: its tries succeed or fail as a whole."""
    import apprise

    service = apprise.Apprise()
    return service if service.add(url) and len(service) == 1 else None


def understands(url: str) -> bool:
    log = logging.getLogger("apprise")
    was_disabled, log.disabled = log.disabled, True  # It would quote the URL.
    try:
        with warnings.catch_warnings(action="ignore"):  # It imports the clients of all services, and some warn.
            return _service(url) is not None
    except Exception:
        return False
    finally:
        log.disabled = was_disabled


def send(url: str, title: str, body: str, good_news: bool, seconds: float) -> str:
    """What went wrong, if anything did. That is in our own words, since Apprise's can quote the URL."""
    import apprise

    logging.getLogger("apprise").addHandler(log := BufferingHandler(1000))
    # Its own 4 s would give up on a slow service that then takes the message after all.
    apprise.URLBase.socket_connect_timeout = apprise.URLBase.socket_read_timeout = seconds
    if (service := _service(url)) is None:
        return "Apprise cannot use its URL"
    kind = apprise.NotifyType.SUCCESS if good_news else apprise.NotifyType.FAILURE
    if service.notify(title=title, body=body, notify_type=kind, body_format=apprise.NotifyFormat.TEXT):
        return ""
    said = " ".join(record.getMessage() for record in log.buffer)
    if status := re.search(r"error=([1-5]\d\d)\b", said):
        return f"the service answered with status {status[1]}"
    return "the service could not be reached, or did not answer" if "onnection" in said else "the service refused it"


if __name__ == "__main__":
    order = json.loads(os.environ.pop(ORDER))
    # For when the worker is killed, and cannot end this process.
    time_limit = threading.Timer(order["seconds"], os._exit, [TIMED_OUT])
    time_limit.daemon = True
    time_limit.start()
    sys.path[:] = order.pop("path")
    error = send(**order)
    print(f"\n{error}", end="", flush=True)
    os._exit(FAILED if error else 0)  # A client may have left a thread behind.
