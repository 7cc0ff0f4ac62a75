from django.db import migrations, models

from queueops.migrations._online import AddColumn

FINE = "Counts in the fine bins, except for all time."


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("queueops", "0005_quarantine_evidence")]

    operations = [
        AddColumn(model_name="rollup", name="fine_runs", field=models.JSONField(help_text=FINE, null=True)),
        AddColumn(model_name="rollup", name="fine_waits", field=models.JSONField(help_text=FINE, null=True)),
        AddColumn(
            model_name="rollup",
            name="untimed",
            field=models.BigIntegerField(
                help_text="The attempts that recovery ended, whose times are unknown.", null=True
            ),
        ),
    ]
