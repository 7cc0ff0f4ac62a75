from django.db import migrations, models

import queueops.fields
from queueops.migrations._online import AddColumn


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("queueops", "0015_flow_tables")]

    operations = [
        AddColumn(
            model_name="job",
            name="awaits",
            field=queueops.fields.NameField(
                help_text="The step in which it waits, or last did.", max_length=100, null=True
            ),
        ),
        AddColumn(
            model_name="job",
            name="batch_id",
            field=models.BigIntegerField(help_text="The batch of which it is a member.", null=True),
        ),
        AddColumn(
            model_name="step",
            name="batch_id",
            field=models.BigIntegerField(help_text="The batch that it waits for.", null=True),
        ),
        AddColumn(
            model_name="step",
            name="failure",
            field=models.CharField(help_text="raised or uncaught. NULL: the call returns.", max_length=10, null=True),
        ),
        AddColumn(
            model_name="step",
            name="has_check",
            field=models.BooleanField(help_text="While it is open, a later attempt can check it.", null=True),
        ),
        AddColumn(
            model_name="step",
            name="kind",
            field=models.CharField(
                help_text="checkpoint, gather, run, receive, suspend or then.", max_length=10, null=True
            ),
        ),
        AddColumn(
            model_name="step",
            name="until",
            field=queueops.fields.InstantField(help_text="When a receive times out, or a suspend ends.", null=True),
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
                    ("suspended", "suspended"),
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
                    ("step_checked", "step checked"),
                    ("checkpoint", "checkpoint"),
                    ("batch_stored", "batch stored"),
                    ("value_sent", "value sent"),
                    ("wait_ended", "wait ended"),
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
                    ("suspended", "suspended"),
                    ("batch_failed", "batch failed"),
                ],
                db_default="",
                max_length=12,
            ),
        ),
    ]
