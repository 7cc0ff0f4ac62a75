from typing import Any

from django.db import migrations, models

import queueops.fields


def mark(apps: Any, schema_editor: Any) -> None:
    """As ``store.origin`` does, so that a dump is known for one even if no worker had run before it."""
    connection = schema_editor.connection
    if connection.vendor == "sqlite":
        return
    apps.get_model("queueops", "Origin").objects.using(connection.alias).create(id=1, canary=1234567)
    if connection.vendor == "postgresql":
        database = "(SELECT oid FROM pg_database WHERE datname = current_database())"
        place = f"({database}::bigint << 40) # (tableoid::bigint << 20) # xmin::text::bigint"
        schema_editor.execute(f"UPDATE queueops_dump_guard SET place = {place}")


class Migration(migrations.Migration):
    dependencies = [("queueops", "0021_undeclared_schedules")]

    operations = [
        migrations.CreateModel(
            name="Origin",
            fields=[
                ("id", models.IntegerField(primary_key=True, serialize=False)),
                ("place", models.BigIntegerField(null=True)),
                ("canary", queueops.fields.SinglePrecisionField(default=0)),
            ],
            options={"db_table": "queueops_dump_guard", "default_permissions": ()},
        ),
        migrations.RunPython(mark, migrations.RunPython.noop, hints={"model_name": "origin"}),
    ]
