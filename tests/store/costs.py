"""What an action costs the database, counted rather than timed."""

from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from queueops.store import db


def statements_of(action):
    with CaptureQueriesContext(connection) as captured:
        action()
    return len(captured)


def work_done_by(action):
    """How much the database did, in its own units: steps of SQLite's machine, or rows and index entries read."""
    if connection.vendor == "sqlite":
        steps = []
        connection.connection.set_progress_handler(lambda: steps.append(1), 10)
        action()
        connection.connection.set_progress_handler(None, 0)
        return len(steps)

    def counter():
        if connection.vendor == "mysql":
            return sum(int(count) for _, count in db.vendor().fetch("SHOW SESSION STATUS LIKE 'Handler_read%%'"))
        read = "pg_stat_get_xact_tuples_returned(oid)"
        return db.vendor().fetch(f"SELECT SUM({read}) FROM pg_class WHERE relname LIKE 'queueops%%'")[0][0]

    if connection.vendor == "postgresql":
        # The index entries of rows that earlier tests deleted would be counted, if the action is first to meet them.
        tables = [name for name in connection.introspection.table_names() if name.startswith("queueops")]
        db.vendor().execute(f"VACUUM (INDEX_CLEANUP ON, TRUNCATE OFF) {', '.join(tables)}")
    with db.read(), transaction.atomic():
        before = counter()
        action()
        return counter() - before
