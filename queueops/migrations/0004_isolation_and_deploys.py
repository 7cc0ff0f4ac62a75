from django.db import migrations, models

from queueops.migrations._online import AddColumn


class Migration(migrations.Migration):
    atomic = False

    dependencies = [
        ("queueops", "0003_due_index"),
    ]

    operations = [
        AddColumn(
            model_name="job",
            name="known",
            field=models.BooleanField(
                help_text="Whether its enqueuer had the task. NULL: it was not recorded.", null=True
            ),
        ),
        AddColumn(
            model_name="job",
            name="precaution",
            field=models.CharField(help_text="What an earlier attempt asks of the next.", max_length=20, null=True),
        ),
        AddColumn(
            model_name="worker",
            name="broken",
            field=models.BooleanField(help_text="It has no working executor, and cannot start one.", null=True),
        ),
        AddColumn(
            model_name="worker",
            name="declares",
            field=models.JSONField(help_text="The options of each task that it has, by name.", null=True),
        ),
        AddColumn(
            model_name="worker",
            name="declares_digest",
            field=models.CharField(max_length=12, null=True),
        ),
        AddColumn(
            model_name="worker",
            name="start_error",
            field=models.TextField(help_text="Why its last executor could not start.", null=True),
        ),
        AddColumn(
            model_name="worker",
            name="version",
            field=models.CharField(
                help_text="Of queueops: its number and a digest of its code.", max_length=64, null=True
            ),
        ),
        # Only its choices change, so this runs no SQL.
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
                ],
                max_length=16,
            ),
        ),
    ]
