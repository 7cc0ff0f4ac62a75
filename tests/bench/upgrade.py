"""How long `migrate` takes from the last release, on a large table in a durable database."""

import argparse
import contextlib
import os
import tempfile
import time
from pathlib import Path

import django

from tests.bench.harness import installed, new_database
from tests.support.board import Board
from tests.support.releases import RELEASES, ROOT, export
from tests.support.servers import SERVERS
from tests.support.workers import Workers

SQLITE = {"init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL", "transaction_mode": "IMMEDIATE"}


def measure(server, rows):
    from tests.support.databases import connected_to
    from tests.upgrade.large import fill
    from tests.upgrade.versions import Version

    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ[Board.VARIABLE] = str(scratch)
        database = stack.enter_context(new_database(server))
        if server.vendor == "sqlite":
            database["OPTIONS"] = SQLITE
        stack.enter_context(connected_to(database))
        workers = stack.enter_context(contextlib.closing(Workers(database, scratch)))
        name, commit = [*RELEASES.items()][-1]
        old, new = Version(name, export(commit, scratch), workers), Version("this checkout", ROOT, workers)
        old.manage("migrate")
        fill(old, rows)
        began = time.monotonic()
        new.manage("migrate", timeout=3600)
        return f"{rows:,} jobs from {name}: migrate took {time.monotonic() - began:.0f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", default=",".join(SERVERS))
    parser.add_argument("--rows", type=int, default=1_000_000, help="a multiple of 100")
    options = parser.parse_args()
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.support.settings"
    django.setup()
    for database in installed(options.db):
        with SERVERS[database](durable=True) as server:
            print(f"{database:11}{measure(server, options.rows)}", flush=True)


if __name__ == "__main__":
    main()
