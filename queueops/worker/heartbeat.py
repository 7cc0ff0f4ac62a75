"""A worker's presence in the database: its registration, its leases and its exclusive lease.

The heartbeat has a thread and a connection of its own, so it waits for no claim, no chore and no user's code. But it
does not vouch for a worker whose dispatcher is stuck.
"""

import threading
import time
from collections.abc import Set
from contextlib import closing, suppress

import psutil
from django.db import Error

from queueops import identity
from queueops.conf import config
from queueops.rules.failures.endings import CANCELLED, LEASE_LOST, Ending, Outcome
from queueops.store import workers
from queueops.store.records import ClaimId
from queueops.store.vendors.base import stall_timeout
from queueops.worker import project
from queueops.worker.connection import Connection
from queueops.worker.dispatch.wakeups import Wakeups
from queueops.worker.leadership import Leadership, team_of
from queueops.worker.leases import Leases
from queueops.worker.log import logger
from queueops.worker.options import WorkerError, WorkerOptions
from queueops.worker.pool.slots import Roster, Slots
from queueops.worker.stop import Stop

_RENEW_AGAIN_AFTER = 0.05  # seconds, for a lease whose job was locked, as it is while one of its steps is marked
_MEASURE_EVERY = 0.5  # seconds; a worker beats for each executor that starts or ends
_LOOK_AGAIN_AFTER = 0.1  # seconds between checks of a dispatcher that seems stuck
_SURELY_STUCK_AFTER = 10  # such checks; a dispatcher also seems stuck just after the whole process has been frozen


class Heartbeat:
    """Other threads read ``worker_id`` and ``may_claim``, and call the public methods other than ``run``."""

    def __init__(
        self,
        options: WorkerOptions,
        stop: Stop,
        executors: Slots,
        leases: Leases,
        wakeups: Wakeups,
        leadership: Leadership,
    ) -> None:
        self._options = options
        self._lease = options.lease or config().lease
        self._stop = stop
        self._executors = executors
        self._leases = leases
        self._wakeups = wakeups
        self._leadership = leadership
        self._process = psutil.Process()
        self._hurry = threading.Event()
        self._finished = False
        self._refusal: str | None = None
        self._dispatcher_seen_at = time.monotonic()
        self._missed_beats = 0
        self._beat_at = 0.0
        self._check_at = 0.0
        self._measure_at = 0.0
        self._declarations = project.declarations()
        self._start_afresh()

    def beat_soon(self) -> None:
        self._hurry.set()

    def note_dispatcher_alive(self) -> None:
        self._dispatcher_seen_at = time.monotonic()

    def finish(self) -> None:
        self._finished = True
        self._hurry.set()

    def run(self) -> None:
        with closing(Connection()) as connection:
            connection.bind()
            while not self._finished:
                try:
                    with connection.working():
                        self._turn()
                except Error:
                    time.sleep(connection.retry_in)
                    continue
                if self._hurry.wait(min(self._beat_at, self._check_at) - time.monotonic()):
                    self._hurry.clear()
                    self._beat_at = 0

    def _start_afresh(self) -> None:
        """Take a new identity, which the next turn registers."""
        self.may_claim = False
        self._registered = False
        self._row = identity.registration()
        self._row.queues = list(self._options.queues)
        self._row.slots = self._options.processes * self._options.concurrency
        self._row.wants_exclusive = self._options.exclusive or ""
        self._row.heartbeat_every = config().heartbeat
        self._row.version = project.version()
        self._row.declares, self._row.declares_digest = self._declarations
        self._row.team = team_of(self._row)
        self.worker_id: str = self._row.id
        self._beat_at = 0.0
        self._check_at = 0.0

    def _turn(self) -> None:
        if not self._registered:
            workers.register(self._row, self._lease)
            self._registered = True
            self.may_claim = not self._options.exclusive
            queues = ", ".join(self._options.queues) or "all queues"
            logger.info("Worker %s started: %s slots, serving %s.", self.worker_id, self._row.slots, queues)
        now = time.monotonic()
        if now >= self._beat_at:
            dispatcher_is_alive = now - self._dispatcher_seen_at < max(self._lease, 2 * stall_timeout())
            if dispatcher_is_alive:
                self._missed_beats = 0
                self._beat()
            else:
                self._miss_a_beat(now)
        if now >= self._check_at:
            self._check_at = now + min(1, config().heartbeat)
            self._check_registration()

    def _miss_a_beat(self, now: float) -> None:
        self._beat_at = now + _LOOK_AGAIN_AFTER
        self._missed_beats += 1
        if self._missed_beats == _SURELY_STUCK_AFTER:
            logger.error(
                "Worker %s has stopped claiming and storing, so its leases are left to expire.",
                self.worker_id,
            )

    def _beat(self) -> None:
        """Renew the registration and the leases, and decide when to do so next."""
        roster = self._executors.roster()
        leases = self._leases.renewable()
        settings = config()
        facts = self._facts(roster)
        asked_at = time.monotonic()
        renewed = workers.heartbeat(self.worker_id, self._lease, leases, **facts)
        self._leases.extend(renewed, asked_at + self._lease)
        for note in roster.replaced:
            workers.note_replaced_executor(self.worker_id, note)
        if self._executors.note_registered(roster):
            self._wakeups.ring(work=True)
        self._beat_at = asked_at + settings.heartbeat
        # Try again soon for a lease that this beat has missed: waiting for the next beat could let it expire.
        overdue = asked_at + self._lease - settings.heartbeat / 2
        if any(asked_at < end < overdue for end in self._leases.renewable().values()):
            self._beat_at = min(self._beat_at, time.monotonic() + _RENEW_AGAIN_AFTER)

    def _facts(self, roster: Roster) -> dict[str, object]:
        """The columns of the registration that each beat updates."""
        facts: dict[str, object] = {
            "executors": [[process.pid, process.started] for process in roster.processes],
            "start_error": roster.start_error,
            "broken": roster.broken,
            "why_not_forked": roster.why_not_forked,
            "team": self._leadership.current_team(self._row),
        }
        if time.monotonic() >= self._measure_at:
            self._measure_at = time.monotonic() + _MEASURE_EVERY
            facts |= _usage([self._process, *roster.others, *(process.stats for process in roster.processes)])
        if self._stop.requested:
            facts["stopping"] = True
        return facts

    def _check_registration(self) -> None:
        """Learn of requests to stop, of who leads, and of cancels and lost leases. Take a free exclusive lease."""
        claims = self._leases.ends()  # first, so that a job which is claimed meanwhile is not taken for lost
        registered, now = workers.registered()
        own = next((worker for worker in registered if worker.id == self.worker_id), None)
        if own is None:
            self._recover_from_lost_registration()
            return
        if own.stopping:
            self._stop.request()
        self._leadership.update(own, registered, now)
        name = self._options.exclusive
        if name and self.may_claim and own.exclusive != name:
            self.may_claim = False
            self._executors.abort_all(Outcome(Ending.INTERRUPTED, note=f"Stopped: the lease {name!r} was lost."))
        if claims:
            self._abort_lost_and_cancelled(claims.keys())
        if name and self._executors.roster().broken:
            if own.exclusive == name and not claims:
                self._give_way(name)
        elif name and not self.may_claim and not self._stop.requested:
            self._seek_exclusive(name)

    def _recover_from_lost_registration(self) -> None:
        # A worker that was frozen or cut off when it was asked to stop has been taken for lost since.
        if workers.stop_request(self.worker_id):
            self._stop.request()
        logger.warning("The registration of worker %s is gone. Registering afresh.", self.worker_id)
        self._start_afresh()
        self._executors.abort_all(Outcome(Ending.INTERRUPTED, note="Stopped: its worker's registration was gone."))

    def _abort_lost_and_cancelled(self, claims: Set[ClaimId]) -> None:
        live = workers.live_leases(self.worker_id)
        lost = dict.fromkeys(claims - live.keys(), LEASE_LOST)
        cancelled = {claim: CANCELLED for claim, cancel_requested in live.items() if cancel_requested}
        self._executors.abort(lost | cancelled)

    def _give_way(self, name: str) -> None:
        self.may_claim = False
        workers.give_up_exclusive(self.worker_id, name, "Its executors cannot start.")
        logger.error("Giving up the exclusive lease %r, because no executor can start.", name)

    def _seek_exclusive(self, name: str) -> None:
        refusal = workers.take_exclusive(self.worker_id, name, identity.judge)
        if refusal is None:
            self.may_claim = True
            self._wakeups.ring(work=True)
            logger.info("Worker %s holds the exclusive lease %r.", self.worker_id, name)
        elif not self._options.standby:
            self._stop.request(WorkerError(f"This worker cannot have the exclusive lease {name!r}: {refusal}."))
        elif refusal != self._refusal:
            logger.info("Standing by for the exclusive lease %r: %s.", name, refusal)
        self._refusal = refusal


def _usage(processes: list[psutil.Process]) -> dict[str, float]:
    cpu = 0.0
    memory = 0
    for process in processes:
        with suppress(psutil.Error):
            cpu += process.cpu_percent()
            # Forked executors share most of their memory, which must count only once.
            memory += process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss
    return {"cpu_percent": cpu, "memory_bytes": memory}
