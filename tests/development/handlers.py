import asyncio
import logging
import os
import signal
import threading
import time

import queueops
from tests.support.board import board

if os.environ.get("TEST_SLOW_FORKS"):  # as when a library has much to do in each child
    os.register_at_fork(after_in_child=lambda: time.sleep(0.1))


def place():
    return [os.getpid(), threading.current_thread() is threading.main_thread()]


@queueops.task(takes_context=True, isolate=True, backoff_base=0)
def stepping(context):
    logging.getLogger("shop").info("attempt %s", context.attempt)
    context.progress(1, 2)
    charged = context.once("charge", lambda: board.note("charged") or place())
    if context.attempt == 1:
        raise ConnectionError
    return charged


@queueops.task(takes_context=True)
async def awaiting(context):
    await asyncio.sleep(0)
    await stepping.aenqueue()
    return await context.aonce("look", place)


@queueops.task(takes_context=True, max_attempts=1)
def failing_in_a_step(context):
    context.once("charge", lambda: 1 / 0)


@queueops.task
def terminating_a_new_child():
    if not (child := os.fork()):
        return None
    os.kill(child, signal.SIGTERM)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@queueops.task(atomic=True, timeout=0.1)
def debugged():
    answer = 6
    breakpoint()
    return answer


@queueops.task
async def debugged_async():
    breakpoint()
    return place()


@queueops.task
def deaf():
    board.note("deaf")
    try:
        time.sleep(600)
    finally:
        board.note("cleaned up")
