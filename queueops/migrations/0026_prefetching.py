from django.db import migrations, models

from queueops.migrations._resumable import UnlessDone

REASONS = [
    *("error", "timeout", "crashed", "interrupted", "unknown_task", "permanent"),
    *("uncertain", "bad_result", "restored", "discarded", "expired", "batch_failed", "prefetched"),
]
WHY_NOT_FORKED = models.TextField(help_text="Why its executors are started afresh.", null=True)


class Migration(migrations.Migration):
    dependencies = [("queueops", "0025_plain_schema")]

    operations = [
        UnlessDone(migrations.AddField("worker", "why_not_forked", WHY_NOT_FORKED)),
        # Only its choices change, so this runs no SQL.
        migrations.AlterField(
            "job",
            "reason",
            models.CharField(
                choices=[(word, word.replace("_", " ")) for word in REASONS], db_default="", max_length=12
            ),
        ),
    ]
