"""Refuse to migrate a queue backwards, which would lose data."""

from typing import Any

from django.db import migrations
from django.db.migrations.exceptions import IrreversibleError


def _refuse_unless_empty(apps: Any, schema_editor: Any) -> None:
    for model in ("Job", "Schedule"):
        if apps.get_model("queueops", model).objects.using(schema_editor.connection.alias).exists():
            raise IrreversibleError(
                "Jobs and schedules cannot be converted back. To return to an earlier release, restore the backup "
                "from before the upgrade. To remove queueops, drop the tables whose names start with queueops_."
            )


# The last operation of the last migration, so that the refusal comes before anything has been undone.
ONE_WAY = migrations.RunPython(migrations.RunPython.noop, _refuse_unless_empty, hints={"model_name": "job"})
