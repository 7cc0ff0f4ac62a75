from django.db import migrations, models

from queueops.migrations._online import AddColumn


class Migration(migrations.Migration):
    atomic = False

    dependencies = [
        ("queueops", "0010_heartbeat_every"),
    ]

    operations = [
        AddColumn(
            model_name="job",
            name="hook_of",
            field=models.BigIntegerField(help_text="The id of the job whose on_failure this is.", null=True),
        ),
        AddColumn(
            model_name="job",
            name="meta_json",
            field=models.TextField(help_text="An object as ASCII JSON. NULL: it is empty.", null=True),
        ),
        AddColumn(
            model_name="job",
            name="on_failure",
            field=models.TextField(help_text="The task to enqueue if it fails, and its options, as JSON.", null=True),
        ),
        AddColumn(
            model_name="job",
            name="on_timeout",
            field=models.CharField(help_text="dead or discard. NULL: it is retried.", max_length=10, null=True),
        ),
        # Only their choices change, so these two run no SQL.
        migrations.AlterField(
            model_name="event",
            name="kind",
            field=models.CharField(
                choices=[
                    ("enqueued", "enqueued"),
                    ("claimed", "claimed"),
                    ("completed", "completed"),
                    ("failed", "failed"),
                    ("snoozed", "snoozed"),
                    ("given_back", "given back"),
                    ("dead", "dead"),
                    ("quarantined", "quarantined"),
                    ("cancelled", "cancelled"),
                    ("recovered", "recovered"),
                    ("requeued", "requeued"),
                    ("expedited", "expedited"),
                    ("restored", "restored"),
                    ("cancel_requested", "cancel requested"),
                    ("late_outcome", "late outcome"),
                    ("step_started", "step started"),
                    ("step_finished", "step finished"),
                    ("step_failed", "step failed"),
                    ("step_answered", "step answered"),
                    ("hook_enqueued", "hook enqueued"),
                    ("hook_of", "hook of"),
                ],
                max_length=16,
            ),
        ),
        migrations.AlterField(
            model_name="job",
            name="reason",
            field=models.CharField(
                choices=[
                    ("error", "error"),
                    ("timeout", "timeout"),
                    ("crashed", "crashed"),
                    ("interrupted", "interrupted"),
                    ("unknown_task", "unknown task"),
                    ("permanent", "permanent"),
                    ("uncertain", "uncertain"),
                    ("bad_result", "bad result"),
                    ("restored", "restored"),
                    ("discarded", "discarded"),
                ],
                db_default="",
                max_length=12,
            ),
        ),
    ]
