"""Online backup of an SQLite database, and the care for files that restore shares with it."""

import errno
import hashlib
import os
import platform
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from django.db import connections

from queueops.fields import utc
from queueops.models import Job
from queueops.store import db

# Only backup files have this table. It holds their checksum, and workers refuse to run where it exists.
MARK = "queueops_backup"
DRAFT_SUFFIX = ".partial"
SIDECARS = ("-wal", "-shm", "-journal")

Progress = Callable[[int, int], None]


class BackupError(Exception):
    """A backup or a restore was refused or failed. No file was left behind."""


def backup(destination: Path, progress: Progress = lambda done, total: None) -> None:
    """Copy the queue's whole database, as it is at one instant, while workers go on writing."""
    connection = connections[db.alias()]
    if connection.vendor != "sqlite":
        raise BackupError(
            f"This command backs up SQLite only. Use {connection.display_name}'s own tools (pg_dump, mysqldump), "
            "and run `queueops after-restore` after you restore."
        )
    if connection.in_atomic_block:
        raise BackupError("A backup cannot be taken inside a transaction.")
    if Job._meta.db_table not in connection.introspection.table_names():
        raise BackupError(f"{connection.settings_dict['NAME']} has no queueops tables, so there is nothing to back up.")
    with new_file(destination) as draft, closing(sqlite3.connect(draft)) as copy:
        taken_at = utc(db.vendor().now).isoformat(timespec="seconds")
        # In one step: a backup in several starts over after every write, and so never ends on a busy queue.
        connection.connection.backup(copy)
        # Without a WAL the backup is one file, and reading it creates no others.
        copy.execute("PRAGMA journal_mode = DELETE")
        copy.execute(f"DROP TABLE IF EXISTS {MARK}")
        if problem := damage(copy):
            raise BackupError(f"The copy failed its integrity check, so the live database may be damaged: {problem}")
        digest = checksum(copy, progress)
        with copy:
            copy.execute(f"CREATE TABLE {MARK} (taken_at TEXT NOT NULL, checksum TEXT NOT NULL)")
            copy.execute(f"INSERT INTO {MARK} VALUES (?, ?)", [taken_at, digest])


def is_backup() -> bool:
    return MARK in connections[db.alias()].introspection.table_names()


def damage(database: sqlite3.Connection) -> str | None:
    """The first problem that SQLite's integrity check finds, or None."""
    [(verdict,)] = database.execute("PRAGMA integrity_check(1)").fetchall()
    return None if verdict == "ok" else " ".join(verdict.split())


def checksum(database: sqlite3.Connection, progress: Progress) -> str:
    """A digest of the schema and every row. SQLite's own check sees broken structure, but not a changed value."""
    query = "SELECT name, sql, rootpage > 0 AND type = 'table' FROM sqlite_master WHERE name != ? ORDER BY name"
    schema = database.execute(query, [MARK]).fetchall()
    tables = ['"{}"'.format(name.replace('"', '""')) for name, _, has_rows in schema if has_rows]
    total = 0
    for table in tables:
        (row_count,) = database.execute(f"SELECT count(*) FROM {table}").fetchone()
        total += row_count
    done = 0
    digest = hashlib.sha256(ascii(schema).encode())
    # As bytes, because a host project's tables may hold text that is not valid UTF-8.
    database.text_factory = bytes
    try:
        for table in tables:
            for row in database.execute(f"SELECT * FROM {table} NOT INDEXED"):
                digest.update(repr(row).encode())
                done += 1
                if done % 1000 == 0:
                    progress(done, total)
    finally:
        database.text_factory = str
    return digest.hexdigest()


@contextmanager
def new_file(destination: Path) -> Iterator[Path]:
    """Yield a private draft to fill. It gets the final name only once it is whole and on disk."""
    _require_free(destination)
    try:
        descriptor, name = tempfile.mkstemp(DRAFT_SUFFIX, ".queueops-", destination.parent)
        os.close(descriptor)
        try:
            yield Path(name)
            _sync(Path(name))
            _publish(Path(name), destination)
        finally:
            for suffix in ("", *SIDECARS):
                Path(name + suffix).unlink(missing_ok=True)
        _sync(destination.parent)
    except (OSError, sqlite3.Error) as error:
        why = getattr(error, "strerror", None) or error
        raise BackupError(f"Could not write {destination}: {why}.") from error


def _require_free(destination: Path) -> None:
    if destination.name.endswith((DRAFT_SUFFIX, *SIDECARS)):
        raise BackupError(f"{destination} is named like a temporary file of SQLite or queueops. Choose another name.")
    if not os.path.isdir(destination.parent):
        raise BackupError(f"There is no directory {destination.parent} to put {destination.name} in. Create it first.")
    if os.path.lexists(destination):
        raise BackupError(f"{destination} already exists, and nothing is ever overwritten. Name a new file.")
    for suffix in SIDECARS:
        sidecar = f"{destination}{suffix}"
        if os.path.lexists(sidecar):
            raise BackupError(f"{sidecar} exists, and SQLite would mix it into {destination}. Name a new file.")


def _publish(draft: Path, destination: Path) -> None:
    _require_free(destination)
    try:
        # Unlike a rename, a link fails if the name has been taken since the check above.
        os.link(draft, destination)
    except OSError as error:
        if error.errno not in {errno.EPERM, errno.ENOTSUP, errno.ENOSYS}:
            raise
        # A file system without hard links, as on many USB drives and network shares: take the name, then fill it.
        destination.touch(mode=0o600, exist_ok=False)
        draft.replace(destination)


def _sync(path: Path) -> None:
    if path.is_dir() and not hasattr(os, "O_DIRECTORY"):
        return  # Windows cannot open a directory.
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
        _empty_the_disks_cache(descriptor)
    finally:
        os.close(descriptor)


def _empty_the_disks_cache(descriptor: int) -> None:
    """Flush the disk's own cache on macOS, where fsync stops short of that."""
    if platform.system() != "Darwin":
        return
    import fcntl  # Windows has no such module.

    with suppress(OSError):  # Some file systems, such as network shares, do not support this.
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # type: ignore[attr-defined, unused-ignore]
