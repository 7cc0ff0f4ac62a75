"""A project that sends its errors to TEST_SENTRY, and makes an event of each error that is logged."""

import logging
import os
import signal
import time

import sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration

import queueops
from tests.support.board import board


def options(address):
    return {
        "dsn": f"http://public@{address}/1",
        "attach_stacktrace": True,
        "integrations": [LoggingIntegration(event_level=logging.ERROR)],
        "before_send": lambda event, hint: None if hint.get("exc_info", [None])[0] is BrokenPipeError else event,
    }


if address := os.environ.get("TEST_SENTRY"):
    sentry_sdk.init(**options(address))


@queueops.task(max_attempts=2, backoff_base=0, takes_context=True)
def end(context, how, passphrase_secret=""):
    sentry_sdk.set_tag(how, "yes")
    copy = passphrase_secret
    logging.getLogger("shop").warning("trying %s", copy)
    match how:
        case "raise":
            raise ConnectionError(f"{copy} was refused")
        case "recover" if context.attempt == 1:
            raise ConnectionError
        case "permanent":
            raise queueops.PermanentError
        case "discard":
            sentry_sdk.capture_message(f"Not sent with {copy}")
            raise queueops.Discard
        case "unwanted":
            raise BrokenPipeError
        case "bad result":
            return {1}
        case "cancelled meanwhile":
            queueops.cancel(context.job_id, actor="test")
            raise queueops.GiveUp


@queueops.task(max_attempts=1)
async def give_up():
    raise queueops.GiveUp("blocked")


@queueops.task(max_attempts=1, isolate=True)
def crash():
    os.kill(os.getpid(), signal.SIGKILL)


@queueops.task(max_attempts=1, isolate=True, timeout=0.1)
def hang():
    time.sleep(600)


@queueops.task(max_attempts=1)
def wait():
    board.note("waiting")
    time.sleep(600)
