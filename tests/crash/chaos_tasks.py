"""The chaos test's workload. What really ran is noted on the board, outside the database."""

import asyncio
import time

import queueops
from tests.support.board import board
from tests.support.shop.models import Entry

LEASE = 2


def begin(context, seconds):
    """Note the run, and say how long it takes. Some second attempts linger, for a stale owner to find running."""
    board.note("runs", [context.job_id, context.attempt])
    return LEASE if context.attempt == 2 and context.job_id % 4 == 0 else seconds


@queueops.task(takes_context=True)
def plain(context, seconds):
    time.sleep(begin(context, seconds))
    return context.attempt


@queueops.task(takes_context=True)
async def asynchronous(context, seconds):
    await asyncio.sleep(begin(context, seconds))
    return context.attempt


@queueops.task(takes_context=True)
def flaky(context, seconds):
    begin(context, seconds)
    if context.attempt < 3:
        raise ConnectionError("try again")
    return context.attempt


@queueops.task(takes_context=True)
def two_steps(context, seconds):
    def side_effect(name):
        time.sleep(seconds / 4)
        board.note("steps", [context.job_id, name])
        time.sleep(seconds / 4)

    begin(context, seconds)
    for name in ("charge", "mail"):
        context.once(name, lambda name=name: side_effect(name))
    return context.attempt


@queueops.task(takes_context=True, atomic=True)
def atomic(context, seconds):
    begin(context, seconds)
    Entry.objects.create(text=str(context.job_id))
    time.sleep(seconds / 20)
    return context.attempt


TASKS = [plain, plain, plain, asynchronous, asynchronous, flaky, two_steps, atomic]
