from django.db import migrations, models

from queueops.migrations._online import AddColumn


class Migration(migrations.Migration):
    atomic = False

    dependencies = [
        ("queueops", "0026_prefetching"),
    ]

    operations = [
        AddColumn(
            model_name="job",
            name="envelope",
            field=models.TextField(help_text="What the library that sent it needs besides the arguments.", null=True),
        ),
        AddColumn(
            model_name="job",
            name="has_own_timeout",
            field=models.BooleanField(help_text="It was sent with a timeout, which deploys leave.", null=True),
        ),
        AddColumn(
            model_name="job",
            name="on_end",
            field=models.TextField(help_text="The task that tells its library of an ending, as JSON.", null=True),
        ),
    ]
