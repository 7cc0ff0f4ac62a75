"""A worker from start to exit. The main thread keeps the deadlines; the database is another thread's business."""

import logging
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import Error, connections
from django.db.migrations.executor import MigrationExecutor

from queueops.conf import config
from queueops.rules.endings import Ending, Outcome
from queueops.store import db
from queueops.worker.coordinator import Coordinator
from queueops.worker.deadlines import ABORT_GRACE, enforce
from queueops.worker.held import NEVER
from queueops.worker.options import WorkerError, WorkerOptions
from queueops.worker.pool import Pool

logger = logging.getLogger("queueops.worker")

_TICK, _IDLE_TICK = 0.05, 0.15
_LAST_WRITES = 3.0  # seconds that the database gets for the last outcomes, once the grace is over
_SHUTDOWN = Outcome(Ending.INTERRUPTED, note="Stopped because its worker is shutting down.")


def run_worker(options: WorkerOptions) -> None:
    with _stop_signals() as signals:
        _check_database()
        pool = Pool(options)
        coordinator = Coordinator(options, pool, lambda: bool(signals))
        errors: list[BaseException] = []

        def coordinate() -> None:
            try:
                coordinator.run()
            except BaseException as error:
                errors.append(error)

        thread = threading.Thread(target=coordinate, name="queueops-coordinator", daemon=True)
        try:
            thread.start()
            _supervise(options, pool, coordinator, thread, signals)
        finally:
            signals.append(0)
            with pool.lock:
                pool.close()
    if errors:
        raise errors[0]
    logger.info("Worker %s stopped.", coordinator.registration.id)


def _supervise(
    options: WorkerOptions, pool: Pool, coordinator: Coordinator, thread: threading.Thread, signals: list[int]
) -> None:
    abort_at = leave_at = NEVER
    while thread.is_alive():
        now = time.monotonic()
        with pool.lock:
            if options.burst and pool.failed_starts >= 3:
                coordinator.registration.turned_away = "Executors keep failing to start; their errors are above."
            if coordinator.stopping and not pool.stopping:
                pool.stopping, abort_at = True, now + config().shutdown_grace
                coordinator.stop()
                if count := pool.running():
                    logger.info("Stopping: %s running job(s) get %g s to finish.", count, config().shutdown_grace)
            if len(signals) > 1:
                abort_at = min(abort_at, now)
            if now >= abort_at:
                pool.abort_all(_SHUTDOWN)
            if len(signals) > 2 or now > abort_at + ABORT_GRACE:
                pool.kill_all()
            news = pool.tend()  # first, so that a job which has ended is not taken for late
            enforce(pool)
            if news or pool.ended:
                coordinator.wake()
            if pool.stopping and not pool.running() and (now >= abort_at or not pool.held):
                leave_at = min(leave_at, now + _LAST_WRITES)
        if now >= min(leave_at, abort_at + ABORT_GRACE + _LAST_WRITES):
            logger.error("Leaving without the database's answer. Recovery will take over %s job(s).", len(pool.held))
            return
        coordinator.cut_hung_lines()
        thread.join(_TICK if pool.held or pool.stopping else _IDLE_TICK)


@contextmanager
def _stop_signals() -> Iterator[list[int]]:
    """Handlers only take note, so a signal can never break into a commit."""
    received: list[int] = []
    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _check_database() -> None:
    if os.name != "posix":
        raise WorkerError("Workers need process groups, so they run on Linux and macOS; on Windows use WSL.")
    connection: Any = db.vendor().connection
    if connection.vendor == "sqlite" and connection.is_in_memory_db():
        raise WorkerError("An in-memory SQLite database cannot be shared with executor processes; use a file.")
    try:
        if "queueops_backup" in connection.introspection.table_names():
            raise WorkerError(
                "This database is a backup that was copied into place. Its unfinished jobs may have run since it was "
                "taken. Run `queueops restore BACKUP NEW_FILE`, which quarantines them, and use the new file."
            )
        migrations = MigrationExecutor(connection)
        if missing := migrations.migration_plan(migrations.loader.graph.leaf_nodes("queueops")):
            names = ", ".join(migration.name for migration, _ in missing)
            command = "migrate" if connection.alias == "default" else f"migrate --database {connection.alias}"
            raise WorkerError(f"The queueops migrations are not applied ({names}). Run `manage.py {command}` first.")
        if connection.vendor == "sqlite" and db.vendor().fetch("PRAGMA journal_mode")[0][0] != "wal":
            logger.warning(
                "This SQLite file is not in WAL mode, so a read that lasts longer than LEASE stops heartbeats and "
                "aborts running jobs. `PRAGMA journal_mode=WAL` cures that, and is faster."
            )
        if connection.vendor == "mysql" and not connection.features.has_select_for_update_skip_locked:
            raise WorkerError("Workers need SKIP LOCKED, which came with MySQL 8.0 and MariaDB 10.6.")
    except Error as error:
        raise WorkerError(f"The database cannot be reached: {error}") from error
    finally:
        for opened in connections.all(initialized_only=True):
            if not opened.in_atomic_block:
                opened.close()
