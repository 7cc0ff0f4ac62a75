"""Taking a backup and restoring it, as the runbook says."""

import subprocess

from django.db import connection

from tests.support.programs import require_program


def back_up(version, file):
    if connection.vendor == "sqlite":
        version.manage("queueops", "backup", file)
    elif connection.vendor == "postgresql":
        run_client("pg_dump", "--format=custom", "--file", file)
    elif connection.mysql_is_mariadb:
        run_client("mariadb-dump", "--single-transaction", "--result-file", file)
    else:
        run_client("mysqldump", "--single-transaction", "--set-gtid-purged=OFF", "--result-file", file)


def restore(version, file):
    if connection.vendor == "sqlite":
        version.manage("queueops", "restore", file, connection.settings_dict["NAME"])
    else:
        load(file)
    version.manage("migrate")
    if connection.vendor != "sqlite":
        version.manage("queueops", "after-restore", "--yes")


def load(dump, *options):
    if connection.vendor == "postgresql":
        run_client("pg_restore", *options, dump)
    else:
        run_client("mariadb" if connection.mysql_is_mariadb else "mysql", input=dump.read_bytes())


def run_client(program, *args, input=None):
    host, port, user, name = (connection.settings_dict[key] for key in ("HOST", "PORT", "USER", "NAME"))
    if connection.vendor == "postgresql":
        words = [f"--host={host}", f"--port={port}", f"--username={user}", f"--dbname={name}", *args]
    else:
        words = ["--no-defaults", f"--host={host}", f"--port={port}", f"--user={user}", *args, name]
    subprocess.run([require_program(program), *words], input=input, check=True)
