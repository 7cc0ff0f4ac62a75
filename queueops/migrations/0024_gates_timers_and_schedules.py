"""Add the new columns and tables, and move the data there. The next migration removes the old ones."""

from django.db import migrations, models

from queueops.fields import InstantField, NameField
from queueops.migrations._conversions import convert
from queueops.migrations._resumable import UnlessDone

GATES = [("line", "line"), ("rate", "rate"), ("limit", "limit"), ("keys", "keys")]
TIMERS = [
    ("line", "line"),
    ("rate", "rate"),
    ("limit", "limit"),
    ("batch_end", "batch end"),
    ("batch_action", "batch action"),
    ("wake", "wake"),
    ("expiry", "expiry"),
    ("wanted", "wanted"),
]

# After these, a process of an earlier release can neither register, nor read or write a job or a stored schedule.
SHUT_OUT_EARLIER_RELEASES = [
    migrations.AddField(
        "worker",
        "team",
        models.CharField(default="", help_text="The same for workers that share one leader.", max_length=12),
    ),
    migrations.RenameModel("BulkBatch", "BulkPart"),
    migrations.AlterModelTable("storedschedule", "queueops_schedules"),
    migrations.RemoveIndex("job", "queueops_limited"),
    migrations.RemoveConstraint("job", "queueops_job_blocked_by_a_limit"),
    migrations.RenameField("job", "limit_key", "gate_key"),
]

GATES_AND_TIMERS = [
    migrations.AddField(
        "job",
        "gate",
        NameField(
            choices=GATES,
            help_text="What holds it while it is blocked. While it is ready or running, what counts it.",
            max_length=10,
            null=True,
        ),
    ),
    migrations.AddField("job", "wakes_at", InstantField(help_text="The deadline of that wait.", null=True)),
    migrations.RemoveIndex("rateuse", "queueops_rate_window"),
    migrations.RenameField("rateuse", "hold", "rate_key"),
    migrations.AddIndex("rateuse", models.Index(fields=["rate_key", "at"], name="queueops_rate_starts")),
    migrations.CreateModel(
        name="Timer",
        fields=[
            ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
            ("kind", NameField(choices=TIMERS, max_length=12)),
            ("subject", NameField(max_length=255)),
            ("at", InstantField()),
        ],
        options={"default_permissions": ()},
    ),
    migrations.AddIndex("timer", models.Index(fields=["kind", "at"], name="queueops_timer_due")),
    migrations.AddIndex("timer", models.Index(fields=["subject"], name="queueops_timer_subject")),
]

SCHEDULES = [
    migrations.AddField(
        "storedschedule",
        "stored",
        models.BooleanField(db_default=True, help_text="False: it is declared on its task."),
    ),
    migrations.AddField(
        "storedschedule",
        "removed",
        models.BooleanField(
            db_default=False,
            help_text="It went while it was paused, and is kept so that a deploy brings it back paused.",
        ),
    ),
    migrations.AddField("storedschedule", "paused_at", InstantField(null=True)),
    migrations.AddField("storedschedule", "paused_by", models.CharField(max_length=255, null=True)),
    migrations.AddField("storedschedule", "pause_reason", models.TextField(null=True)),
    migrations.AddField(
        "storedschedule",
        "undeclared_at",
        InstantField(help_text="Since when workers have run without its task.", null=True),
    ),
    migrations.AlterField("storedschedule", "next_at", InstantField(help_text="NULL while it is paused.", null=True)),
    migrations.AlterField("storedschedule", "name", NameField(max_length=255)),
    migrations.AddConstraint(
        "storedschedule", models.UniqueConstraint(fields=("name", "stored"), name="queueops_schedule_named_once")
    ),
    migrations.AddIndex("storedschedule", models.Index(fields=["stored", "name"], name="queueops_schedule_kind")),
]


class Migration(migrations.Migration):
    needs_stopped_workers = True

    dependencies = [("queueops", "0023_incidents_and_logins")]

    operations = [
        UnlessDone(migrations.RemoveConstraint("job", "queueops_job_state"), copied_later=True),
        *map(UnlessDone, [*SHUT_OUT_EARLIER_RELEASES, *GATES_AND_TIMERS, *SCHEDULES]),
        migrations.RunPython(convert, migrations.RunPython.noop, hints={"model_name": "job"}),
    ]
