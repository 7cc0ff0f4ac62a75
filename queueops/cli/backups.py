"""backup, restore and after-restore."""

import shlex
import signal
import sys
import threading
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from django.apps import apps
from django.core.management.base import CommandError
from django.db import connections

from queueops.cli.arguments import Subcommands
from queueops.cli.console import Console, table
from queueops.display.words import counted
from queueops.identity import judge
from queueops.store import db
from queueops.store.upkeep import backup as backups
from queueops.store.upkeep import origin
from queueops.store.upkeep import restore as restores
from queueops.store.upkeep.restore import Quarantined

NEXT = "Find out which of them ran, then use `queueops requeue`, `complete` or `cancel`, by id or with --restored."


def add_to(subcommands: Subcommands) -> None:
    parser = subcommands.add("backup", backup, "backups/queue-$(date +%F).sqlite3")
    parser.add_argument("destination", type=Path, metavar="DEST", help="a file that does not exist yet")

    parser = subcommands.add("restore", restore, "backups/queue-2030-01-31.sqlite3 restored.sqlite3", actor=True)
    parser.add_argument("source", type=Path, metavar="SOURCE", help="a file made by `backup`")
    parser.add_argument("destination", type=Path, metavar="DEST", help="a file that does not exist yet")

    parser = subcommands.add("after-restore", after_restore, "", "--yes", "--moved", actor=True)
    parser.add_argument("--moved", action="store_true", help="no worker has run since the dump: quarantine nothing")
    parser.add_argument("--yes", "--noinput", "--no-input", action="store_true", help="do not ask for confirmation")


def backup(options: Namespace, console: Console) -> None:
    """Copy the SQLite database to a new file, while workers run.

    The file gets its name only when it is whole, verified and on disk. Workers refuse to run on it: use `restore`.
    """
    with _cleaning_up_on_sigterm(), console.progress("Backing up") as progress:
        backups.backup(options.destination, progress)
    size = options.destination.stat().st_size
    data = {"path": str(options.destination.absolute()), "bytes": size}
    console.result(data, f"Backed up to {options.destination} ({size / 1e6:,.1f} MB, verified).")


def restore(options: Namespace, console: Console) -> None:
    """Build a new SQLite database from a backup.

    Every job that was unfinished in the backup may have run since, so it is quarantined. The live database is not
    touched, and may be gone or corrupt.
    """
    with _cleaning_up_on_sigterm(), console.progress("Restoring") as progress:
        restored = restores.restore(options.source, options.destination, actor=options.actor, progress=progress)
    path = str(options.destination.absolute())
    console.result(
        {"path": path, "taken_at": restored.taken_at, "quarantined": list(map(vars, restored.quarantined))},
        f"Restored the backup of {restored.taken_at} to {options.destination}.",
        *_listing("Quarantined", restored.quarantined),
        _how_to_switch(path),
        *([NEXT] if restored.quarantined else []),
    )


def after_restore(options: Namespace, console: Console) -> None:
    """Quarantine every unfinished job of a database that other tools restored.

    Run it after pg_restore, psql or mysql, and before the application starts: those jobs may have run since the dump
    was taken. Until then, workers refuse the database. It also clears workers' registrations, and resumes schedules
    from now.
    """
    if options.moved:
        said = "Workers accept this database now, and its jobs go on as they are."
        if not origin.accept_move(actor=options.actor):
            said = "Workers accept this database already. Nothing was changed."
        console.result({"quarantined": []}, said)
        return
    restores.require_no_worker(judge)
    if not options.yes:
        name = connections[db.alias()].settings_dict["NAME"]
        console.warn("\n".join(_listing(f"In the database {name}, this will quarantine", restores.unfinished())))
        console.warn("Type yes to go on:")
        if sys.stdin.readline().strip().lower() not in ("yes", "y"):
            raise CommandError("Nothing was changed. In a script, confirm with --yes.")
    quarantined = restores.after_restore(judge, actor=options.actor)
    lines = [*_listing("Quarantined", quarantined), *([NEXT] if quarantined else [])]
    console.result({"quarantined": list(map(vars, quarantined))}, *lines)


def _how_to_switch(path: str) -> str:
    if Path(connections[db.alias()].settings_dict["NAME"]).resolve() == Path(path).resolve():
        return "That is where the settings look for the database, so the next start uses it."
    if apps.is_installed("queueops.site"):
        setting = f"export QUEUEOPS_DATABASE_URL={shlex.quote('sqlite:///' + quote(path))}"
    else:
        setting = f"DATABASES[{db.alias()!r}]['NAME'] = {path!r}"
    return f"To switch to it, stop everything that uses the old database, and start it again with:\n  {setting}"


def _listing(verb: str, groups: list[Quarantined]) -> list[str]:
    total = counted(sum(group.count for group in groups), "unfinished job")
    rows = table([group.count, group.task, f"was {group.was}"] for group in groups)
    return [f"{verb} {total}{':' if groups else '.'}", *(f"  {row}" for row in rows)]


@contextmanager
def _cleaning_up_on_sigterm() -> Iterator[None]:
    """Treat it like Ctrl-C, so that a timeout or a shutdown leaves no draft behind."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
