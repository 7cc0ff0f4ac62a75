from django.db import migrations, models

import queueops.fields
from queueops.migrations._online import AddColumn
from queueops.migrations._resumable import UnlessDone


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("queueops", "0030_tenants")]

    operations = [
        AddColumn(
            model_name="event",
            name="raised_json",
            field=models.TextField(help_text="Of a final failure: the error's class and message.", null=True),
        ),
        AddColumn(
            model_name="job",
            name="first_due_at",
            field=queueops.fields.InstantField(
                help_text="Its tick, or its run_after at its first attempt. NULL: run_after.", null=True
            ),
        ),
        UnlessDone(
            migrations.CreateModel(
                name="Retention",
                fields=[
                    (
                        "id",
                        models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID"),
                    ),
                    ("task", queueops.fields.NameField(max_length=255)),
                    ("seconds", models.FloatField(help_text="NULL: for ever.", null=True)),
                ],
                options={
                    "default_permissions": (),
                    "constraints": [models.UniqueConstraint(fields=("task",), name="queueops_retention_once")],
                },
            )
        ),
    ]
