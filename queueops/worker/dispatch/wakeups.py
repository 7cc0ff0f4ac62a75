"""When the dispatcher sleeps, and when a claim is worth trying."""

import select
import socket
import time
from collections.abc import Mapping
from contextlib import suppress

from queueops.store.vendors.base import Vendor
from queueops.worker.leadership import Leadership
from queueops.worker.pool.attempts import NEVER

_LOOK_EVERY = 1.0  # seconds; this backs up every other way of hearing of work
_LOOK_AGAIN_AFTER = (0.015, 0.1)  # seconds after a notification, for the jobs that were enqueued without one
_POLLING_AT_FULL_SPEED = 3  # workers; in a larger team, each polls less often
_LONGEST_SILENCE = 0.5  # seconds; a server ends a connection of ours that stands idle for long


class Wakeups:
    """Any thread may call ``ring``. The rest is for the dispatcher's."""

    def __init__(self, leadership: Leadership) -> None:
        self._leadership = leadership
        self._bell, self._ringer = socket.socketpair()
        self._ringer.setblocking(False)
        self._told_of_work = False
        self._look_at = 0.0
        self._look_again: list[float] = []
        self._version: object = None
        self._ping_at = 0.0

    def ring(self, *, work: bool = False) -> None:
        """Wake the dispatcher. ``work`` says that there may be something new to claim."""
        if work:
            self._told_of_work = True
        with suppress(OSError):
            self._ringer.send(b".")

    def work_expected(self) -> bool:
        return self._told_of_work or time.monotonic() >= self._look_at

    def looking(self) -> None:
        """Call it before each claim."""
        now = time.monotonic()
        self._told_of_work = False
        self._look_again = [moment for moment in self._look_again if moment > now]
        self._look_at = min([now + _LOOK_EVERY, *self._look_again])

    def expect_work(self, within: float | None = 0) -> None:
        if within == 0:
            self._look_at = 0
        elif within is not None:
            self._look_at = min(self._look_at, time.monotonic() + max(within, 0.002))

    def wait(self, vendor: Vendor, sockets: Mapping[int, int], until: float, wants_work: bool) -> None:
        """Sleep until an executor speaks, a thread rings, the time has come, or the database has news."""
        now = time.monotonic()
        if now >= self._ping_at and not wants_work:
            self._ping_at = now + _LONGEST_SILENCE
            vendor.fetch("SELECT 1")
        until = min(until, self._look_at if wants_work else self._ping_at)
        poll = select.poll()
        for descriptor, events in {**sockets, self._bell.fileno(): select.POLLIN}.items():
            poll.register(descriptor, events)
        listener = vendor.listener()
        if listener is not None and wants_work:
            poll.register(listener, select.POLLIN)
        interval = self._poll_interval(vendor) if wants_work and listener is None else NEVER
        while (left := until - time.monotonic()) > 0:
            if wants_work and self._has_news(vendor):
                return
            heard = [descriptor for descriptor, _ in poll.poll(min(left, interval) * 1000)]
            if self._bell.fileno() in heard:
                self._bell.recv(4096)
            if heard and heard != [listener]:
                return

    def _has_news(self, vendor: Vendor) -> bool:
        version = vendor.version()
        if version == self._version:
            return False
        self._version = version
        self._look_at = 0
        if vendor.listener() is not None:
            self._look_again = [time.monotonic() + delay for delay in _LOOK_AGAIN_AFTER]
        return True

    def _poll_interval(self, vendor: Vendor) -> float:
        """A large team shares the polling, since any of its workers can take a new job."""
        return min(vendor.POLL * max(self._leadership.team_size / _POLLING_AT_FULL_SPEED, 1), _LONGEST_SILENCE)

    def close(self) -> None:
        self._bell.close()
        self._ringer.close()
