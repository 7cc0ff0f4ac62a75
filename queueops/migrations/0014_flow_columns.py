from django.db import migrations, models

import queueops.fields
from queueops.migrations._online import AddColumn


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("queueops", "0013_schedule_tables")]

    operations = [
        AddColumn(
            model_name="job",
            name="expires_at",
            field=queueops.fields.InstantField(help_text="If it is still waiting then, it never starts.", null=True),
        ),
        AddColumn(
            model_name="job",
            name="flow_json",
            field=models.TextField(help_text="Its line, rate and unique value, as JSON. NULL: it has none.", null=True),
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
                    ("merged", "merged"),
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
                    ("expired", "expired"),
                ],
                db_default="",
                max_length=12,
            ),
        ),
    ]
