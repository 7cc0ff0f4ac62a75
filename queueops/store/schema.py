"""Whether the database has the schema that this code needs."""

from django.db.migrations.executor import MigrationExecutor

from queueops.models import Worker
from queueops.store import db, workers
from queueops.store.vendors import mysql_columns
from queueops.store.workers import Judge


def unapplied() -> str | None:
    """What to do about the migrations that are missing, if any are."""
    connection = db.vendor().connection
    migrations = MigrationExecutor(connection)
    plan = migrations.migration_plan(migrations.loader.graph.leaf_nodes("queueops"))
    missing = [migration.name for migration, _backwards in plan]
    if not missing:
        return None
    first, last = missing[0], missing[-1]
    names = first if first == last else f"{first} to {last}"
    command = "migrate" if connection.alias == "default" else f"migrate --database {connection.alias}"
    return f"The queueops migrations are not applied ({names}). Run `manage.py {command}` first."


def workers_in_the_way(judge: Judge) -> list[str]:
    """A sentence on each worker that may still be running. Reads only the columns that every release has."""
    if Worker._meta.db_table not in db.vendor().connection.introspection.table_names():
        return []
    columns = ("host", "pid", "boot_id", "pid_namespace", "pid_started", "executors", "started_at", "expires_at")
    return workers.possibly_alive(db.rows(Worker).only(*columns), judge)


def convert_text_columns() -> None:
    """On MySQL and MariaDB, rewrite the tables whose text is not in utf8mb4 or whose names do not compare exactly."""
    connection = db.vendor().connection
    if connection.vendor == "mysql":
        mysql_columns.convert(connection)
