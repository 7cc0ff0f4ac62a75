"""A worker's presence in the database: its row, its heartbeat, its leases and its exclusive lease."""

import logging
import time
from contextlib import suppress

import psutil

from queueops import identity
from queueops.conf import config
from queueops.context import CANCELLED, LEASE_LOST
from queueops.rules.endings import Ending, Outcome
from queueops.store import workers
from queueops.worker.options import WorkerOptions
from queueops.worker.pool import Pool

logger = logging.getLogger("queueops.worker")


class Registration:
    def __init__(self, options: WorkerOptions, pool: Pool) -> None:
        self._options = options
        self._pool = pool
        self._process = psutil.Process()
        self._refusal: str | None = None
        self.asked_to_stop = False
        self.turned_away: str | None = None  # why it must exit, when it cannot have its exclusive lease
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._row = identity.registration()
        self._row.queues = list(self._options.queues)
        self._row.slots = self._options.processes * self._options.concurrency
        self._row.wants_exclusive = self._options.exclusive or ""
        self.id = self._row.id
        self.registered = self.may_claim = False

    def register(self) -> None:
        workers.register(self._row, config().lease)
        self.registered, self.may_claim = True, not self._options.exclusive
        queues = ", ".join(self._options.queues) or "all queues"
        logger.info("Worker %s started: %s slots, serving %s.", self.id, self._row.slots, queues)

    def deregister(self) -> None:
        workers.deregister(self.id)

    def beat(self) -> None:
        pool, lease = self._pool, config().lease
        with pool.lock:
            hosts = list(pool.hosts)
            held = {key: attempt for key, attempt in pool.held.items() if attempt.renewable}
        facts: dict[str, object] = {"executors": [[host.child.pid, host.child.started] for host in hosts]}
        facts |= _usage([self._process, *(host.child.stats for host in hosts)])
        if pool.stopping:
            facts["stopping"] = True
        asked_at = time.monotonic()
        renewed = workers.heartbeat(self.id, lease, held, **facts)
        with pool.lock:
            for key in renewed:
                held[key].lease_until = asked_at + lease
            for host in hosts:
                host.listed = True
            pool.dispatch()

    def check(self) -> None:
        """Learn of cancelled jobs, lost leases and requests to stop, and take the exclusive lease if it is free."""
        standing = workers.standing(self.id)
        self.asked_to_stop |= standing.asked_to_stop
        name = self._options.exclusive
        with self._pool.lock:
            if not standing.registered:
                logger.warning("The registration of worker %s is gone. Registering afresh.", self.id)
                self._pool.abort_all(Outcome(Ending.INTERRUPTED, note="Stopped: its worker's registration was gone."))
                self._start_afresh()
                return
            if name and self.may_claim and standing.exclusive != name:
                self.may_claim = False
                self._pool.abort_all(Outcome(Ending.INTERRUPTED, note=f"Stopped: the lease {name!r} was lost."))
            for key, attempt in list(self._pool.held.items()):
                if standing.leases.get(key):
                    self._pool.abort(attempt, CANCELLED)
                elif key not in standing.leases and not attempt.atomic:  # whose lease also ends when it commits
                    self._pool.abort(attempt, LEASE_LOST)
        if name and not self.may_claim and not self._pool.stopping:
            self._seek_exclusive(name)

    def _seek_exclusive(self, name: str) -> None:
        refusal = workers.take_exclusive(self.id, name, identity.judge)
        if refusal is None:
            self.may_claim = True
            logger.info("Worker %s holds the exclusive lease %r.", self.id, name)
        elif not self._options.standby:
            self.turned_away = f"This worker cannot have the exclusive lease {name!r}: {refusal}."
        elif refusal != self._refusal:
            logger.info("Standing by for the exclusive lease %r: %s.", name, refusal)
        self._refusal = refusal


def _usage(processes: list[psutil.Process]) -> dict[str, float]:
    cpu, memory = 0.0, 0
    for process in processes:
        with suppress(psutil.Error):
            cpu += process.cpu_percent()
            memory += process.memory_info().rss
    return {"cpu_percent": cpu, "memory_bytes": memory}
