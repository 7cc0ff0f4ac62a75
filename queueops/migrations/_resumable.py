"""Operations for a migration that must be safe to run again after it was cut off.

SQLite rolls an atomic migration back. MySQL commits each change of a table by itself. On PostgreSQL, a migration that
makes a table with a key of text is committed before Django puts it on record.
"""

from typing import Any

from django.db import migrations
from django.db.migrations.operations.base import Operation


class UnlessDone(Operation):
    """Skip an operation whose effect the database already shows.

    SQLite copies a whole table for most changes. With ``copied_later``, it leaves that to a later operation.
    """

    def __init__(self, operation: Any, *, copied_later: bool = False) -> None:
        self.operation = operation
        self.copied_later = copied_later

    def describe(self) -> str:
        return str(self.operation.describe())

    def state_forwards(self, app_label: str, state: Any) -> None:
        self.operation.state_forwards(app_label, state)

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        connection = schema_editor.connection
        if connection.vendor == "sqlite" and self.copied_later:
            return
        rolls_back = connection.vendor == "sqlite" and schema_editor.atomic_migration
        may_be_done = not rolls_back and not schema_editor.collect_sql
        if may_be_done and self._is_done(connection, app_label, from_state.apps, to_state.apps):
            return
        self.operation.database_forwards(app_label, schema_editor, from_state, to_state)

    def database_backwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        self.operation.database_backwards(app_label, schema_editor, from_state, to_state)

    def _is_done(self, connection: Any, app_label: str, before: Any, after: Any) -> bool:
        operation = self.operation
        tables = connection.introspection.table_names()
        match operation:
            case migrations.CreateModel() | migrations.AlterModelTable():
                return after.get_model(app_label, operation.name)._meta.db_table in tables
            case migrations.RenameModel():
                return after.get_model(app_label, operation.new_name)._meta.db_table in tables
            case migrations.DeleteModel():
                return before.get_model(app_label, operation.name)._meta.db_table not in tables

        table = after.get_model(app_label, operation.model_name)._meta.db_table
        if table not in tables:  # A router keeps the queue out of this database.
            return False
        with connection.cursor() as cursor:
            columns = [column.name for column in connection.introspection.get_table_description(cursor, table)]
            constraints = connection.introspection.get_constraints(cursor, table)  # which has the indexes too
        match operation:
            case migrations.AddField():
                return operation.name in columns
            case migrations.RemoveField():
                return operation.name not in columns
            case migrations.RenameField():
                return operation.new_name in columns
            case migrations.AddIndex():
                return operation.index.name in constraints
            case migrations.AddConstraint():
                return operation.constraint.name in constraints
            case migrations.RemoveIndex() | migrations.RemoveConstraint():
                return operation.name not in constraints
        return False  # It is safe to repeat.
