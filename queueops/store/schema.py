"""Whether the database has the schema that this code needs."""

from django.db.migrations.executor import MigrationExecutor

from queueops.store import db


def unapplied() -> str | None:
    """What to do about the migrations that are missing, if any are."""
    connection = db.vendor().connection
    migrations = MigrationExecutor(connection)
    if not (missing := migrations.migration_plan(migrations.loader.graph.leaf_nodes("queueops"))):
        return None
    names = ", ".join(migration.name for migration, _ in missing)
    command = "migrate" if connection.alias == "default" else f"migrate --database {connection.alias}"
    return f"The queueops migrations are not applied ({names}). Run `manage.py {command}` first."
