"""Refuse to start on a database that a worker cannot run on."""

import os
import sqlite3
from typing import Any

from django.db import Error, connections

from queueops.rules.sqlite_options import wal_is_safe
from queueops.store import db, schema
from queueops.store.upkeep import flaws, origin
from queueops.worker.log import logger
from queueops.worker.options import WorkerError


def check_platform() -> None:
    if not hasattr(os, "killpg"):
        raise WorkerError(
            "Workers need process groups, so they run on Linux and macOS. On Windows, run the worker under WSL or in "
            "a container. Enqueuing, the dashboard, the command line and queueops.testing work here."
        )


def check_database() -> None:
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
        if origin.is_a_copy():
            raise WorkerError(origin.ADVICE)
        origin.mark_if_unmarked()
        if connection.vendor == "sqlite":
            _advise_on_the_journal()
    except Error as error:
        raise WorkerError(f"The database cannot be reached: {error}") from error
    finally:
        for opened in connections.all(initialized_only=True):
            if not opened.in_atomic_block:
                opened.close()


def _advise_on_the_journal() -> None:
    [(journal_mode,)] = db.vendor().fetch("PRAGMA journal_mode")
    uses_wal = journal_mode == "wal"
    if uses_wal and not wal_is_safe():
        logger.warning(
            "This SQLite file is in WAL mode, in which SQLite %s has a rare race that can corrupt it. "
            "Use SQLite 3.51.3 or later, or `PRAGMA journal_mode=DELETE`.",
            sqlite3.sqlite_version,
        )
    if not uses_wal and wal_is_safe():
        logger.info(
            "This SQLite file would be faster in WAL mode. To turn that on, give the database "
            """OPTIONS = {"init_command": "PRAGMA journal_mode=WAL"}."""
        )
