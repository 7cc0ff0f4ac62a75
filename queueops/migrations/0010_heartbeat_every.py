from django.db import migrations, models

from queueops.migrations._online import AddColumn


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("queueops", "0009_alerts")]

    operations = [
        AddColumn(model_name="worker", name="heartbeat_every", field=models.FloatField(help_text="Seconds.", null=True))
    ]
