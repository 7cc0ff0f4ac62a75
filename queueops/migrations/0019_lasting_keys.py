from django.db import migrations, models

import queueops.fields
from queueops.migrations._online import AddColumn, AddIndex


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("queueops", "0018_bulk_others")]

    operations = [
        AddColumn(
            model_name="key",
            name="meta_digests",
            field=models.TextField(help_text="JSON, by name. NULL: only its job has the meta.", null=True),
        ),
        AddColumn(
            model_name="key",
            name="tells_unset",
            field=models.BooleanField(
                help_text="Its payload tells a model's unset fields from set ones. NULL: it has them all as set.",
                null=True,
            ),
        ),
        AddColumn(
            model_name="key",
            name="finished_as",
            field=models.CharField(help_text="Its job's last state, once that is pruned.", max_length=11, null=True),
        ),
        AddColumn(
            model_name="key",
            name="finished_at",
            field=queueops.fields.InstantField(help_text="When its job finished, once that is pruned.", null=True),
        ),
        AddIndex(model_name="key", index=models.Index(fields=["finished_at"], name="queueops_key_finished")),
    ]
