from django.db import migrations

import queueops.fields
from queueops.migrations._online import AddColumn


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("queueops", "0020_step_calls")]

    operations = [
        AddColumn(
            model_name=model_name,
            name="undeclared_at",
            field=queueops.fields.InstantField(help_text="Since when workers have run without its task.", null=True),
        )
        for model_name in ("schedule", "intervalschedule")
    ]
