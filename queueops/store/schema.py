"""Whether the database has the schema that this code needs."""

from django.db.migrations.executor import MigrationExecutor

from queueops.store import db
from queueops.store.vendors import mysql_columns


def unapplied() -> str | None:
    """What to do about the migrations that are missing, if any are."""
    connection = db.vendor().connection
    migrations = MigrationExecutor(connection)
    if not (missing := migrations.migration_plan(migrations.loader.graph.leaf_nodes("queueops"))):
        return None
    first, last = missing[0][0].name, missing[-1][0].name
    names = first if first == last else f"{first} to {last}"
    command = "migrate" if connection.alias == "default" else f"migrate --database {connection.alias}"
    return f"The queueops migrations are not applied ({names}). Run `manage.py {command}` first."


def convert_text_columns() -> None:
    """On MySQL and MariaDB, rewrite the tables whose text is not in utf8mb4 or whose names do not compare exactly."""
    connection = db.vendor().connection
    if connection.vendor == "mysql":
        mysql_columns.convert(connection)
