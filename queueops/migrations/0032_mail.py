import django.db.models.deletion
from django.db import migrations, models

from queueops.migrations._resumable import UnlessDone


class Migration(migrations.Migration):
    dependencies = [("queueops", "0031_raised_due_and_keep")]

    operations = [
        UnlessDone(
            migrations.CreateModel(
                name="MailChunk",
                fields=[
                    (
                        "id",
                        models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID"),
                    ),
                    ("position", models.IntegerField()),
                    ("data", models.BinaryField()),
                    (
                        "job",
                        models.ForeignKey(
                            db_constraint=False,
                            db_index=False,
                            on_delete=django.db.models.deletion.DO_NOTHING,
                            related_name="+",
                            to="queueops.job",
                        ),
                    ),
                ],
                options={
                    "default_permissions": (),
                },
            )
        ),
        UnlessDone(
            migrations.AddConstraint(
                "mailchunk", models.UniqueConstraint(fields=("job", "position"), name="queueops_mailchunk_once")
            )
        ),
    ]
