"""Text columns on MySQL and MariaDB that took a narrow character set from their database, or lost their collation."""

import re
from typing import Any

from django.apps import apps

_TEXT_COLUMNS = (
    "SELECT table_name, column_name, collation_name FROM information_schema.columns "
    "WHERE table_schema = DATABASE() AND table_name LIKE 'queueops%%' AND collation_name IS NOT NULL"
)
_DEFINITION = re.compile(r"""^ +[`"](\w+)[`"] (\S+?)(?: CHARACTER SET \w+)?(?: COLLATE \w+)?( .*?)?,?$""", re.MULTILINE)


def unfit(connection: Any) -> dict[str, dict[str, str | None]]:
    """For each table, its wrong columns and the collation that each needs. None: any of utf8mb4's will do."""
    wanted = {
        (model._meta.db_table, field.column): field.db_parameters(connection).get("collation")
        for model in apps.get_app_config("queueops").get_models()
        for field in model._meta.fields
    }
    found: dict[str, dict[str, str | None]] = {}
    with connection.cursor() as cursor:
        cursor.execute(_TEXT_COLUMNS, ())
        for table, column, collation in cursor.fetchall():
            if (table, column) not in wanted:
                continue
            needed = wanted[table, column]
            if not collation.startswith(needed or "utf8mb4_"):
                found.setdefault(table, {})[column] = needed
    return found


def convert(connection: Any) -> None:
    """Convert the unfit columns one by one. CONVERT TO CHARACTER SET would make names compare regardless of case."""
    with connection.cursor() as cursor:
        for table, columns in unfit(connection).items():
            cursor.execute(f"SHOW CREATE TABLE {table}")
            changes = ["DEFAULT CHARACTER SET utf8mb4"]  # for the columns that later migrations add
            for name, kind, rest in _DEFINITION.findall(cursor.fetchone()[1]):
                if name in columns:
                    collation = f"COLLATE {columns[name]}" if columns[name] else ""
                    changes.append(f"MODIFY `{name}` {kind} CHARACTER SET utf8mb4 {collation}{rest}")
            cursor.execute(f"ALTER TABLE {table} {', '.join(changes)}")
