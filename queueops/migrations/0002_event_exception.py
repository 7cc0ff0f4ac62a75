from django.db import migrations, models

from queueops.migrations._online import AddColumn


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("queueops", "0001_initial")]

    operations = [
        AddColumn(
            model_name="event",
            name="exception",
            field=models.CharField(
                help_text="The dotted path of what the handler raised. NULL: it was not recorded.",
                max_length=255,
                null=True,
            ),
        ),
    ]
