"""Tasks that do as they are told, and note how long each attempt took."""

import time

import queueops
from tests.support.board import board


def attempt(context, task, seconds, failures):
    began = time.monotonic()
    time.sleep(seconds)
    board.note("attempts", [task, time.monotonic() - began])
    if context.attempt <= failures:
        raise ConnectionError("The provider is down.")


@queueops.task(name="known.mail", takes_context=True, max_attempts=3)
def mail(context, seconds, failures):
    attempt(context, "known.mail", seconds, failures)


@queueops.task(name="known.hook", takes_context=True, max_attempts=2)
def hook(context, seconds, failures):
    attempt(context, "known.hook", seconds, failures)


@queueops.task(name="known.charge", on_crash="quarantine")
def charge():
    board.note("charging")
    board.wait_at("never")
