"""The loop that owns a worker's database traffic. It runs no handler, and keeps no deadline but its own chores'."""

import select
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from django.db import Error

from queueops.conf import config
from queueops.store import prune
from queueops.store.records import Claim
from queueops.worker import chores
from queueops.worker.chores import Chore
from queueops.worker.clerk import Clerk
from queueops.worker.connection import Connection
from queueops.worker.held import NEVER, Attempt
from queueops.worker.options import WorkerError, WorkerOptions
from queueops.worker.pool import Pool
from queueops.worker.registration import Registration

_LOOK_AGAIN_AFTER = (0.015, 0.1)  # seconds after a notification, for the jobs that were enqueued without one
_LINGER = 0.001
_SMALL_BATCH = 24
_MOST_AT_ONCE = 1000
_MARKS_AT_ONCE = 20


class Coordinator:
    def __init__(self, options: WorkerOptions, pool: Pool, signalled: Callable[[], bool]) -> None:
        self._options = options
        self._pool = pool
        self._signalled = signalled
        self.line = Connection()
        self.registration = Registration(options, pool)
        self._clerk = Clerk(options, pool)
        self._bell, self._ringer = socket.socketpair()
        self._ringer.setblocking(False)
        self._declared = False
        self._look_at = 0.0  # when a claim is next worth trying
        self._look_again: list[float] = []
        self._just_started: list[Claim] = []
        self._version: object = None
        self._beat = Chore(self.registration.beat, config().heartbeat)
        self._check = Chore(self._check_standing, min(1, config().heartbeat))
        self._rollups = Chore(self._clerk.add_rollups, 1)
        self._output = Chore(self._clerk.save_output, 0.5)
        self._housekeeping = [
            Chore(lambda: chores.recover(self.registration.id), 1),
            Chore(lambda: chores.fire_schedules(self.registration.id), 1),
            Chore(chores.LimitSweep(), 1),
            Chore(chores.prune_jobs, min(max((config().keep_completed or 0) / 10, 1), 30)),
            Chore(prune.prune_summaries, 600),
        ]

    @property
    def stopping(self) -> bool:
        return self._signalled() or self.registration.asked_to_stop or bool(self.registration.turned_away)

    def stop(self) -> None:
        self._beat.due = 0  # so that the dashboard hears of it
        self.wake()

    def cut_hung_lines(self) -> None:
        self.line.cut_if_hung()
        self._clerk.sideline.line.cut_if_hung()

    def wake(self) -> None:
        with suppress(OSError):
            self._ringer.send(b".")

    def run(self) -> None:
        self.line.install()
        try:
            while not (self.stopping and not self._pool.held and not self._clerk.in_doubt):
                try:
                    self.line.busy_since = time.monotonic()
                    if not self._turn():
                        break
                    self.line.worked()
                except Error as error:
                    self.line.busy_since = None
                    time.sleep(self.line.failed(error))
        finally:
            self._leave()
        if self.registration.turned_away:
            raise WorkerError(self.registration.turned_away)

    def _turn(self) -> bool:
        """Do what is due, or wait for something to be. Returns False when a burst is over."""
        self._be_present()
        now, pool = time.monotonic(), self._pool
        if not self.stopping and any(chore.run_if_due(now) for chore in self._housekeeping):
            self._look_at = 0  # this is also the slow poll that backs up every other way of waking
        self._output.run_if_due(now)
        if self._clerk.tally.groups:
            self._rollups.run_if_due(now)
        with pool.lock:
            pool.receive()
            self._linger()
            ended, marks, slots = [a for a in pool.ended if a.retry_at <= now], len(pool.marks), pool.free_slots()
            waiting = {mark.attempt for mark in pool.marks}
        if marks:
            self._clerk.write_marks(min(marks, _MARKS_AT_ONCE))
            ended = [attempt for attempt in ended if attempt not in waiting]  # an outcome goes after its marks
        if self.stopping or not self.registration.may_claim or any(c.due == 0 for c in self._housekeeping):
            slots = 0
        if alone := next((attempt for attempt in ended if attempt.alone), None):
            self._cycle([alone], 0)
        elif ended or (slots and now >= self._look_at):
            more = self._cycle(ended, slots)
            if self._options.burst and slots and not (more or pool.held or self._clerk.in_doubt):
                return any(chore.unfinished for chore in self._housekeeping)
        elif not marks:
            self._wait(wants_work=slots > 0)
        return True

    def _be_present(self) -> None:
        if not self.line.up:
            self.line.connect()
            self._beat.due = self._check.due = self._look_at = 0
        if not self.registration.registered:
            self.registration.register()
            self._beat.due = self._check.due = 0
        if not self._declared:
            chores.declare_schedules()
            self._declared = True
        now = time.monotonic()
        if now >= self._beat.due or not all(host.listed for host in list(self._pool.hosts)):
            self.registration.beat()  # unlike a chore, it is tried again at once if it fails
            self._beat.due = now + self._beat.every
        self._check.run_if_due(now)

    def _check_standing(self) -> None:
        self._clerk.resolve_doubts()
        self.registration.check()

    def _linger(self) -> None:
        """Give a small batch a moment to end, and settle it in one commit. A large one overlaps with the next."""
        pool, started, self._just_started = self._pool, self._just_started, []
        if len(started) < 2 or (len(started) > _SMALL_BATCH and pool.ended):
            return
        deadline = time.monotonic() + _LINGER
        while not pool.marks and not pool.held[started[-1].id].outcome and time.monotonic() < deadline:
            time.sleep(0.0001)  # not select(): being woken for each outcome would slow the executor down
            pool.receive()

    def _cycle(self, ended: list[Attempt], slots: int) -> bool:
        result = self._clerk.cycle(self.registration.id, ended[:_MOST_AT_ONCE], min(slots, _MOST_AT_ONCE))
        now = time.monotonic()
        self._just_started = result.claims
        self._look_again = [moment for moment in self._look_again if moment > now]
        due = NEVER if result.due_in is None else now + max(result.due_in, 0.002)
        self._look_at = 0 if result.more or not slots else min([due, *self._look_again])
        return result.more

    def _wait(self, *, wants_work: bool) -> None:
        """Sleep until an executor speaks, something falls due, or the database has news."""
        vendor, pool = self.line.vendor, self._pool
        poll = select.poll()
        poll.register(self._bell, select.POLLIN)
        with pool.lock:
            for host in pool.hosts:
                poll.register(host.child.socket, select.POLLIN | (select.POLLOUT if host.child.outbox else 0))
            moments = [self._beat.due, self._check.due, *(attempt.retry_at for attempt in pool.ended)]
            moments += [self._output.due] if pool.held else []
        moments += [] if self.stopping else [chore.due for chore in self._housekeeping]
        moments += [self._rollups.due] if self._clerk.tally.groups else []
        until = min([*moments, self._look_at] if wants_work else moments)
        listener = vendor.listener()
        if listener is not None and wants_work:
            poll.register(listener, select.POLLIN)
        interval = vendor.POLL if wants_work and listener is None else NEVER
        while (left := until - time.monotonic()) > 0:
            if wants_work and (version := vendor.version()) != self._version:
                self._version, self._look_at = version, 0
                self._look_again = [time.monotonic() + delay for delay in _LOOK_AGAIN_AFTER if listener is not None]
                return
            heard = [descriptor for descriptor, _ in poll.poll(min(left, interval) * 1000)]
            if self._bell.fileno() in heard:
                self._bell.recv(4096)
            if heard and heard != [listener]:
                return

    def _leave(self) -> None:
        """Safe at any point of start-up. What it cannot undo, recovery will."""
        if not self._pool.running():
            for _ in range(2):
                with suppress(Error):
                    self.line.busy_since = time.monotonic()
                    if not self.line.up:
                        self.line.connect()
                    self.registration.deregister()
                    self._clerk.add_rollups()
                    break
                self.line.close()
        self.line.close()
        self._bell.close()
        self._ringer.close()
