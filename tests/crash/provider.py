"""A task that calls a provider, which is down until a test says otherwise."""

import queueops
from tests.support.board import board


@queueops.task(takes_context=True, breaker=True, backoff_base=0)
def call(context):
    board.note("calls", context.job_id)
    if board.is_open("hanging") and not board.is_open("up"):
        board.note("hung", context.job_id)
        board.wait_at("never", context.sleep)
    if not board.is_open("up"):
        raise ConnectionError("The provider is down.")
