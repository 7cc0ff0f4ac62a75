from django.db import migrations, models

from queueops.migrations._online import AddColumn


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("queueops", "0004_isolation_and_deploys")]

    operations = [
        AddColumn(
            model_name="event",
            name="happened",
            field=models.BooleanField(
                help_text="Of a late outcome: whether the work was done. NULL: it does not say.", null=True
            ),
        ),
        AddColumn(
            model_name="job",
            name="owner_may_be_active",
            field=models.BooleanField(
                help_text="It was quarantined, outside any step, from a worker not known to have ended.", null=True
            ),
        ),
    ]
