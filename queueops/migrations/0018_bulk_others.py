from django.db import migrations, models

from queueops.migrations._online import AddColumn


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("queueops", "0017_batch_tables")]

    operations = [
        AddColumn(
            model_name="bulkaction",
            name="others",
            field=models.JSONField(
                help_text="[count, whether that is all] of the jobs that changed with them.", null=True
            ),
        )
    ]
