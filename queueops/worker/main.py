"""A worker from start to exit. Each thread has one job, and what they share has one owner.

- The main thread keeps the deadlines: timeouts, aborts, kills and the shutdown. It never waits on the database.
- The ``Dispatcher`` claims jobs and stores what comes of them.
- The ``Heartbeat`` keeps the registration and the leases alive.
- ``Maintenance`` runs the chores, such as recovery and pruning, while this worker leads its team.

The threads share the ``Executors``, ``Leases``, ``Leadership``, ``Wakeups`` and ``Stop``, which any thread may use.
"""

import gc
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

from django.db import Error

from queueops.conf import config
from queueops.registry import extensions
from queueops.rules.failures.endings import SHUTDOWN
from queueops.store import workers
from queueops.store.upkeep import rollups
from queueops.worker import final_failures
from queueops.worker.chores import duties
from queueops.worker.chores.key_functions import DeployedLimits
from queueops.worker.chores.maintenance import Maintenance
from queueops.worker.connection import Connection, cut_hung_connections
from queueops.worker.dispatch.dispatcher import Dispatcher
from queueops.worker.dispatch.wakeups import Wakeups
from queueops.worker.heartbeat import Heartbeat
from queueops.worker.leadership import Leadership
from queueops.worker.leases import Leases
from queueops.worker.log import BackgroundLog, logger
from queueops.worker.options import WorkerOptions
from queueops.worker.pool.aborts import ABORT_GRACE
from queueops.worker.pool.attempts import NEVER
from queueops.worker.pool.executor_pool import Executors
from queueops.worker.pool.slots import Slots
from queueops.worker.pool.template import Template
from queueops.worker.preflight import check_database
from queueops.worker.stop import Stop

_TICK = 0.05  # seconds between two checks of the deadlines
_IDLE_TICK = 0.15  # the same, while the worker holds no lease and is not stopping
_SWITCH_INTERVAL = 0.001  # seconds for which a chore can hold the dispatcher up after each of its round trips
_LAST_WRITES = 3.0  # seconds that the database gets for the last outcomes, once the grace is over


def with_executors(template: Template, options: WorkerOptions, stop: Stop) -> None:
    gc.freeze()  # The project stays loaded, so no collection need look through it again.
    sys.setswitchinterval(_SWITCH_INTERVAL)
    if template.why_not:
        logger.info("Executors are started afresh and not forked, because %s.", template.why_not)
    Worker(options, stop, Executors(options, stop, template)).run()


def run_worker(options: WorkerOptions, stop: Stop, work: Callable[[WorkerOptions, Stop], None]) -> None:
    with stop.on_signals():
        log = BackgroundLog()
        try:
            check_database()
            extensions.tell(lambda each: each.worker_started())
            with final_failures.reporting():
                work(options, stop)
            extensions.tell(lambda each: each.worker_stopped())
        except BaseException as error:
            stop.request(error)
        if not log.close():
            os._exit(1 if stop.error else 0)
    if stop.error:
        raise stop.error


class Worker:
    def __init__(self, options: WorkerOptions, stop: Stop, executors: Slots) -> None:
        self._stop = stop
        self._slots = options.processes * options.concurrency
        self._executors = executors
        self._leases = leases = Leases()
        leadership = Leadership(always_leads=options.burst)
        self._wakeups = wakeups = Wakeups(leadership)
        self._heartbeat = heartbeat = Heartbeat(options, stop, executors, leases, wakeups, leadership)
        self._limits = DeployedLimits(options.queues)
        all_chores = duties.all_chores(lambda: heartbeat.worker_id, options.queues, self._limits, leadership)
        self._maintenance = Maintenance(all_chores, leadership, stop, wakeups)
        self._dispatcher = Dispatcher(options, stop, executors, leases, wakeups, heartbeat, self._maintenance)

    def run(self) -> None:
        try:
            database_work = self._stop.start_thread("dispatcher", self._use_database)
            self._keep_deadlines(database_work)
        finally:
            self._stop.request()
            self._executors.close()
            self._wakeups.close()
        if not self._stop.error:
            logger.info("Worker %s stopped.", self._heartbeat.worker_id)

    def _keep_deadlines(self, database_work: threading.Thread) -> None:
        """Supervise the executors, and lead the shutdown, until the database's thread ends or is given up on."""
        executors = self._executors
        stop = self._stop
        grace = config().shutdown_grace
        abort_at = NEVER  # when the jobs that still run are aborted
        leave_at = NEVER  # when the worker stops waiting for its last writes
        while database_work.is_alive():
            now = time.monotonic()
            if stop.requested and abort_at == NEVER:
                abort_at = now + grace
                self._announce_stop(grace)
            if stop.requested and not stop.signals and executors.in_debugger():
                abort_at = now + max(grace, 1)  # Saving a file must not end a person's session.
            if stop.signals > 1:
                abort_at = min(abort_at, now)
            if now >= abort_at:
                executors.abort_all(SHUTDOWN)
            if stop.signals > 2 or now > abort_at + ABORT_GRACE:
                executors.kill_all()
            if executors.supervise(self._leases.ends()):
                self._wakeups.ring()
            if executors.registration_is_outdated():
                self._heartbeat.beat_soon()
            if stop.requested and not executors.running() and (now >= abort_at or not self._leases):
                leave_at = min(leave_at, now + _LAST_WRITES)
            if now >= min(leave_at, abort_at + ABORT_GRACE + _LAST_WRITES):
                text = "Leaving without the database's answer. Recovery will take over %s job(s)."
                logger.error(text, len(self._leases))
                return
            cut_hung_connections()
            database_work.join(_TICK if self._leases or stop.requested else _IDLE_TICK)

    def _announce_stop(self, grace: float) -> None:
        self._heartbeat.beat_soon()  # so that the dashboard hears of the stop
        self._wakeups.ring()
        if extensions.installed:  # On a thread, because this one must keep the deadlines whatever a receiver does.
            self._stop.start_thread("extensions", lambda: extensions.tell(lambda each: each.worker_stopping()))
        if count := min(self._executors.running(), self._slots):  # The others are prefetched, and go back.
            logger.info("Stopping: %s running job(s) get %g s to finish.", count, grace)

    def _use_database(self) -> None:
        """Start the other threads, be the dispatcher, and clear up, which is safe at any point of start-up."""
        with closing(Connection(listens=True)) as connection:
            connection.bind()
            beating = self._stop.start_thread("heartbeat", self._heartbeat.run)
            try:
                self._renew_first_limits(connection)
                self._maintenance.start()
                self._dispatcher.run(connection)
            finally:
                self._heartbeat.finish()
                self._maintenance.finish()
                beating.join()
                if not self._executors.running():  # what cannot be undone here, recovery will
                    self._sign_off(connection)

    def _renew_first_limits(self, connection: Connection) -> None:
        """Give the jobs that are next to start the deployed limits, before any claim. A chore does the rest."""
        if self._limits.tasks:
            with suppress(Error), connection.working():
                next(self._limits.steps(), None)

    def _sign_off(self, connection: Connection) -> None:
        for _ in range(2):  # the connection may have died while it stood idle
            with suppress(Error), connection.working():
                workers.deregister(self._heartbeat.worker_id)
                next(rollups.add_tallies(), None)
                return
