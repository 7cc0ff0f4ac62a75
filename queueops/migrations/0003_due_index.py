from django.db import migrations, models

from queueops.fields import PartialIndex
from queueops.migrations._online import AddPartialIndex


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("queueops", "0002_event_exception")]

    operations = [
        AddPartialIndex(
            model_name="job",
            index=PartialIndex(
                name="queueops_due", fields=["queue", "-priority", "run_after", "id"], only=models.Q(state="scheduled")
            ),
        ),
    ]
