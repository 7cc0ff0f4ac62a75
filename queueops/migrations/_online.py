"""Operations that change the tables while workers run. Use them in a migration with ``atomic = False``.

Each can be run again after it was cut off.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import OperationalError, migrations, transaction

_TRIES = 100
_GAP = 2  # seconds between two tries, in which workers catch up


class AddColumn(migrations.AddField):
    """Add a nullable column.

    That is instant once it has the table's lock. While it waits for the lock behind somebody's open transaction,
    every worker waits behind it, so it asks for a second at a time.
    """

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        connection = schema_editor.connection
        model = to_state.apps.get_model(app_label, self.model_name)
        if schema_editor.collect_sql or not self.allow_migrate_model(connection.alias, model):
            return super().database_forwards(app_label, schema_editor, from_state, to_state)
        table = model._meta.db_table
        with connection.cursor() as cursor:
            if self.name in [column.name for column in connection.introspection.get_table_description(cursor, table)]:
                return None
        for _ in range(_TRIES):
            try:
                with _brief_lock_wait(connection):
                    return super().database_forwards(app_label, schema_editor, from_state, to_state)
            except OperationalError as error:
                if not _waited_too_long(error):
                    raise
            time.sleep(_GAP)
        raise OperationalError(
            f"An open transaction has been using {table} for minutes, so the column {self.name} could not be added. "
            "End that transaction, or wait for a running dump, and migrate again."
        )


class AddPartialIndex(migrations.AddIndex):
    """Add an index where the database has partial ones. PostgreSQL builds it without holding up writers."""

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        connection = schema_editor.connection
        model = to_state.apps.get_model(app_label, self.model_name)
        if connection.features.supports_partial_indexes and self.allow_migrate_model(connection.alias, model):
            how = {"concurrently": True} if connection.vendor == "postgresql" and connection.get_autocommit() else {}
            # A build that was cut off leaves an index of this name that is never used.
            name = schema_editor.quote_name(self.index.name)
            schema_editor.execute(f"DROP INDEX {'CONCURRENTLY ' if how else ''}IF EXISTS {name}")
            schema_editor.add_index(model, self.index, **how)

    def database_backwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        if schema_editor.connection.features.supports_partial_indexes:
            super().database_backwards(app_label, schema_editor, from_state, to_state)


class AddIndex(AddPartialIndex):
    """Add an index on MySQL too, which builds it without holding up writers."""

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        connection = schema_editor.connection
        model = to_state.apps.get_model(app_label, self.model_name)
        if connection.features.supports_partial_indexes:
            super().database_forwards(app_label, schema_editor, from_state, to_state)
        elif self.allow_migrate_model(connection.alias, model):
            with connection.cursor() as cursor:
                existing = connection.introspection.get_constraints(cursor, model._meta.db_table)
            if self.index.name not in existing:
                schema_editor.add_index(model, self.index)

    def database_backwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        migrations.AddIndex.database_backwards(self, app_label, schema_editor, from_state, to_state)


@contextmanager
def _brief_lock_wait(connection: Any) -> Iterator[None]:
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            with transaction.atomic(connection.alias):
                cursor.execute("SET LOCAL lock_timeout = '1s'")
                yield
        elif connection.vendor == "mysql":
            cursor.execute("SET @queueops_lock_wait = @@SESSION.lock_wait_timeout, SESSION lock_wait_timeout = 1")
            try:
                yield
            finally:
                cursor.execute("SET SESSION lock_wait_timeout = CAST(@queueops_lock_wait AS UNSIGNED)")
        else:
            yield


def _waited_too_long(error: OperationalError) -> bool:
    cause = error.__cause__
    postgresql = "55P03" in (getattr(cause, "sqlstate", None), getattr(cause, "pgcode", None))
    return postgresql or error.args[:1] == (1205,) or getattr(cause, "sqlite_errorname", "") == "SQLITE_BUSY"
