"""Refuse to start on a database that a worker cannot run on."""

import os
from typing import Any

from django.db import Error, connections

from queueops.store import db, flaws, schema
from queueops.worker.log import logger
from queueops.worker.options import WorkerError


def check_database() -> None:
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
        for flaw in flaws.find():
            if flaw.fatal:
                raise WorkerError(f"{flaw.problem} {flaw.remedy}")
            logger.warning("%s %s", flaw.problem, flaw.remedy)
        if advice := schema.unapplied():
            raise WorkerError(advice)
        if connection.vendor == "sqlite" and db.vendor().fetch("PRAGMA journal_mode")[0][0] != "wal":
            logger.warning(
                "This SQLite file is not in WAL mode, so a read that lasts longer than LEASE stops heartbeats and "
                "aborts running jobs. `PRAGMA journal_mode=WAL` cures that, and is faster."
            )
    except Error as error:
        raise WorkerError(f"The database cannot be reached: {error}") from error
    finally:
        for opened in connections.all(initialized_only=True):
            if not opened.in_atomic_block:
                opened.close()
