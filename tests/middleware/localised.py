import asyncio

from django.utils import timezone, translation

import queueops
from tests.support.board import board


def locale():
    return [translation.gettext("January"), timezone.now().astimezone(timezone.get_current_timezone()).strftime("%z")]


@queueops.task
def greet(together=0):
    board.note("threads")
    board.wait_for("threads", together)
    return locale()


@queueops.task
async def greet_async(together=0):
    board.note("coroutines")
    while len(board.notes("coroutines")) < together:
        await asyncio.sleep(0.01)
    return locale()
