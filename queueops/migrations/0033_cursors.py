from django.db import migrations, models

from queueops.fields import InstantField, PartialIndex
from queueops.migrations._one_way import ONE_WAY
from queueops.migrations._online import AddColumn, AddIndex

KINDS = [
    *("enqueued", "claimed", "completed", "failed", "snoozed", "yielded", "suspended", "given_back", "dead"),
    *("quarantined", "cancelled", "recovered", "requeued", "expedited", "resumed", "restored", "merged"),
    *("cancel_requested", "pause_requested", "advanced", "late_outcome", "step_started", "step_finished"),
    *("step_failed", "step_answered", "step_checked", "checkpoint", "batch_stored", "value_sent", "wait_ended"),
    *("hook_enqueued", "hook_of"),
]


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("queueops", "0032_mail")]

    operations = [
        AddColumn("step", "cursor_json", models.TextField(help_text="How far an iterate has come.", null=True)),
        AddColumn(
            "step",
            "paused_at",
            InstantField(help_text="Since when this iterate is to start no further chunk.", null=True),
        ),
        AddIndex(
            "step",
            PartialIndex(name="queueops_step_paused", fields=["paused_at"], only=models.Q(paused_at__isnull=False)),
        ),
        # Only choices and a help text change, so these run no SQL.
        migrations.AlterField(
            "event", "kind", models.CharField(choices=[(word, word.replace("_", " ")) for word in KINDS], max_length=16)
        ),
        migrations.AlterField(
            "step", "kind", models.CharField(help_text="The call that made it. NULL: once.", max_length=10, null=True)
        ),
        ONE_WAY,
    ]
