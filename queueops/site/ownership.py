"""The standalone site migrates its SQLite file unasked, so it must never open anybody else's."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured

from queueops.rules.sqlite_options import wal_is_safe

APPLICATION_ID = b"QOPS"
MAGIC = b"SQLite format 3\0"

_owned: set[str] = set()


def check(name: str) -> bool:
    """Return whether the file has yet to be created, or raise if it is not ours. Changes nothing.

    This reads the header itself, because SQLite leaves sidecars even when it opens a WAL file read-only. Closing
    a plain file drops the process's SQLite locks on it, so call this only before the first connection.
    """
    path = Path(name).resolve()
    wal = Path(f"{path}-wal")
    try:
        has_wal = wal.exists()
        header = b""
        if path.exists():
            with path.open("rb") as file:
                header = file.read(100)
    except OSError as error:
        raise ImproperlyConfigured(f"Cannot read the database file {path}: {error.strerror}.") from error
    if not header and has_wal:
        raise ImproperlyConfigured(
            f"{path} is missing or empty, but {wal.name} is still there and may hold its last changes. "
            "Put the database back, or move the -wal and -shm files away to start afresh."
        )
    if header and not header.startswith(MAGIC):
        raise ImproperlyConfigured(
            f"{path} is not an SQLite database, or is corrupt; it was left untouched. Point QUEUEOPS_DATABASE_URL "
            "at a new file, or build one from a backup with `queueops restore SOURCE DEST`."
        )
    if header and header[68:72] != APPLICATION_ID:
        raise ImproperlyConfigured(
            f"{path} is not a queueops database: another application created it, so it was left untouched. Point "
            "QUEUEOPS_DATABASE_URL at a new file, or add queueops to the Django project that owns this one."
        )
    return not header


def own(name: str) -> None:
    """Create the file with our mark on it, or make sure that it already has the mark."""
    if name in _owned:
        return
    path = Path(name).resolve()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _one_at_a_time(path.parent):
            if name not in _owned:
                if check(name):
                    _create(path)
                elif not wal_is_safe():
                    _leave_wal_mode(path)
            _owned.add(name)
    except (OSError, sqlite3.Error) as error:
        raise ImproperlyConfigured(f"Cannot create the database file {path}: {error}.") from error


def _create(path: Path) -> None:
    path.touch(mode=0o600)
    with closing(sqlite3.connect(path)) as database:
        # In this order, so that the mark is in the file itself and not in its WAL.
        database.execute(f"PRAGMA application_id = {int.from_bytes(APPLICATION_ID)}")
        if wal_is_safe():
            database.execute("PRAGMA journal_mode = WAL")


def _leave_wal_mode(path: Path) -> None:
    """SQLite refuses while another process has the file open. The first command to find it alone then does it."""
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(path, timeout=0)) as database:
        database.execute("PRAGMA journal_mode = DELETE")


@contextmanager
def _one_at_a_time(directory: Path) -> Iterator[None]:
    try:
        import fcntl
    except ImportError:  # Windows, where closing a plain file drops none of SQLite's locks
        yield
        return
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
