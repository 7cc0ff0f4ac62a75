"""Hold a step back until other threads or tasks of its handler have caught up with the job's record."""

import asyncio
import concurrent.futures
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from queueops.context.suspending import Suspending

PATIENCE = 10.0  # seconds in which no step moves, before one that is awaited counts as missing
_LOOK_EVERY = 0.05  # seconds


class Hold(NamedTuple):
    until: Future[None]
    # It gets the seconds for which no step has moved, and whether patience has run out. It may raise, or end the hold.
    reconsider: Callable[[float, bool], None]


class Holding(Suspending):
    _moved_at = 0.0  # when a step was last reached or left

    def _wait_out(self, hold: Hold | None) -> None:
        since = time.monotonic()
        while hold and not hold.until.done():
            self._look_at(hold, since)
            concurrent.futures.wait([hold.until], _LOOK_EVERY)

    async def _await_out(self, hold: Hold | None) -> None:
        if not hold or hold.until.done():
            return
        since, until = time.monotonic(), asyncio.wrap_future(hold.until)
        while not hold.until.done():
            self._look_at(hold, since)
            await asyncio.wait([until], timeout=_LOOK_EVERY)

    def _look_at(self, hold: Hold, since: float) -> None:
        self.check()
        if self.misuse:
            raise self.misuse
        self._refuse_if_suspended("")
        still_for = time.monotonic() - max(since, self._moved_at)
        patience = min(PATIENCE, self.claim.timeout / 2) if self.claim.timeout else PATIENCE
        hold.reconsider(still_for, still_for > patience)


def a_task_waits_for_a_lock() -> bool:
    """Or for a semaphore, which a step that is held back may be holding."""
    try:
        tasks = asyncio.all_tasks()
    except RuntimeError:  # no event loop runs here
        return False
    return any(_is_acquiring(task.get_coro()) for task in tasks)


def _is_acquiring(coroutine: Any) -> bool:
    while code := getattr(coroutine, "cr_code", None):
        if code.co_name == "acquire":
            return True
        coroutine = coroutine.cr_await
    return False
