from django.db import migrations, models

import queueops.fields
from queueops.migrations._online import AddColumn


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("queueops", "0011_failing_and_meta")]

    operations = [
        AddColumn(
            model_name="schedule",
            name="error",
            field=models.TextField(null=True),
        ),
        AddColumn(
            model_name="schedule",
            name="hand_job_id",
            field=models.BigIntegerField(help_text="The last job that was run by hand.", null=True),
        ),
        AddColumn(
            model_name="schedule",
            name="refused",
            field=models.CharField(help_text="Why its last tick made no job.", max_length=12, null=True),
        ),
        AddColumn(
            model_name="schedule",
            name="refused_at",
            field=queueops.fields.InstantField(help_text="Since when every tick has been refused.", null=True),
        ),
        AddColumn(
            model_name="schedule",
            name="skipped_at",
            field=queueops.fields.InstantField(help_text="The last of those.", null=True),
        ),
        AddColumn(
            model_name="schedule",
            name="skips",
            field=models.BigIntegerField(help_text="Ticks dropped because the last job was unfinished.", null=True),
        ),
    ]
