"""How many jobs a worker runs at once while the database has too few connections for them."""

from queueops.worker.log import logger
from queueops.worker.pool.attempts import NEVER

_FIRST_PAUSE = 0.25  # seconds
_LONGEST_PAUSE = 5.0
_DOUBLE_AFTER = 2.0  # seconds in which no job has lacked a connection


class Throttle:
    """Pauses and limits the claims after a job has found no connection. Times are monotonic.

    Without it, a worker would claim and give back its whole backlog as fast as it can.
    """

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._limit = slots
        self._pause = 0.0
        self._paused_until = 0.0
        self._double_at = NEVER

    @property
    def is_on(self) -> bool:
        return self._double_at != NEVER

    def no_connection(self, running: int, now: float) -> None:
        """A job has been given back. ``running`` others are left, which is as many as there are connections for."""
        if self._double_at == NEVER:
            logger.warning(
                "The database has no connection for a job, or is locked. The job keeps its attempt, and this worker "
                "claims fewer jobs for now. If this goes on, lower --concurrency or allow more connections."
            )
        self._limit = max(min(running, self._limit), 1)
        if now >= self._paused_until:
            self._pause = min(max(2 * self._pause, _FIRST_PAUSE), _LONGEST_PAUSE)
            self._paused_until = now + self._pause
        self._double_at = self._paused_until + _DOUBLE_AFTER

    def most_jobs(self, now: float) -> int:
        if now < self._paused_until:
            return 0
        if now >= self._double_at:
            self._limit = min(2 * self._limit, self._slots)
            self._pause = 0
            self._double_at = now + _DOUBLE_AFTER
            if self._limit == self._slots:
                self._double_at = NEVER
                logger.info("This worker claims for all its slots again.")
        return self._limit
