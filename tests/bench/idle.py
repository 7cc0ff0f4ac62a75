"""How many statements a second the database gets from workers that have nothing to do."""

import argparse
import contextlib
import os
import tempfile
import time
from pathlib import Path

import django

from tests.bench.harness import installed, new_database
from tests.support.releases import ROOT, export, importing_from
from tests.support.servers import SERVERS
from tests.support.waiting import wait_until
from tests.support.workers import Workers

SECONDS = 20


def ask(sql):
    from django.db import connection

    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[-1] if cursor.description else None


def statements_so_far(server):
    if server.vendor == "mysql":
        return int(ask("SHOW GLOBAL STATUS LIKE 'Questions'"))
    lines = server.log.read_text().splitlines()
    return sum("LOG:  statement:" in line or "LOG:  execute " in line for line in lines)


def measure(server, commit, count):
    from tests.support.databases import connected_to

    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        database = stack.enter_context(new_database(server))
        stack.enter_context(connected_to(database))
        workers = stack.enter_context(contextlib.closing(Workers(database, scratch)))
        code = importing_from(export(commit, scratch) if commit else ROOT)
        assert workers.python("-m", "django", "migrate", env=code).wait() == 0
        if server.vendor == "postgresql":
            ask(f"ALTER DATABASE {database['NAME']} SET log_statement = 'all'")
        for started in range(1, count + 1):
            workers.python("-m", "django", "runworker", settings={"QUEUEOPS": {}}, env=code)
            wait_until(lambda started=started: ask("SELECT COUNT(*) FROM queueops_worker") == started)
        time.sleep(10)  # for the last executors to start
        before = statements_so_far(server)
        time.sleep(SECONDS)
        return (statements_so_far(server) - before) / SECONDS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", default="postgresql,mariadb")
    parser.add_argument("--workers", type=int, default=30)
    parser.add_argument("--beside", metavar="COMMIT", help="measure this commit too")
    options = parser.parse_args()
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.support.settings"
    django.setup()
    for database in installed(options.db):
        with SERVERS[database]() as server:
            for commit in dict.fromkeys([None, options.beside]):
                rate = measure(server, commit, options.workers)
                print(f"{database:11}{commit or 'this checkout':14}{rate:6.0f} statements a second", flush=True)


if __name__ == "__main__":
    main()
