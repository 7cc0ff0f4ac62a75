"""``--max-memory``, for one executor."""

import functools

import psutil

from queueops.worker.log import logger
from queueops.worker.pool.process import ExecutorProcess

_MEGABYTE = 2**20


class MemoryLimit:
    def __init__(self, process: ExecutorProcess, megabytes: int | None) -> None:
        self._process = process
        self._megabytes = megabytes
        self._not_counted = 0.0

    def note_ready(self) -> None:
        """A replacement would be just as large. So if a new executor is over the limit, only its growth counts."""
        if not self._megabytes:
            return
        # A fork seems smaller than the project is, until its jobs have touched the pages of the libraries.
        used = max(self._process.memory(), _size_of_the_project()) / _MEGABYTE
        if used > self._megabytes:
            self._not_counted = used
            logger.warning(
                "A new executor already uses %.0f MB, over --max-memory %s. It is recycled once it has grown by that.",
                used,
                self._megabytes,
            )

    def is_exceeded(self) -> bool:
        if not self._megabytes:
            return False
        used = self._process.memory() / _MEGABYTE
        if used - self._not_counted <= self._megabytes:
            return False
        text = "Executor %s uses %.0f MB, over --max-memory %s, and is recycled."
        logger.info(text, self._process.pid, used, self._megabytes)
        return True


@functools.cache
def _size_of_the_project() -> int:
    """The worker's own size when its first executor is ready."""
    return psutil.Process().memory_info().rss
