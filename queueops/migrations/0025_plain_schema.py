"""Remove what the last migration has emptied, and forbid the NULLs that it has filled in."""

from django.db import migrations, models

from queueops.fields import InstantField, NameField, PartialIndex
from queueops.migrations._one_way import ONE_WAY
from queueops.migrations._resumable import UnlessDone

STATES = ["scheduled", "suspended", "ready", "blocked", "running", "completed", "cancelled", "dead", "quarantined"]
REASONS = [
    *("error", "timeout", "crashed", "interrupted", "unknown_task", "permanent"),
    *("uncertain", "bad_result", "restored", "discarded", "expired", "batch_failed"),
]
FINE = "Counts in the fine bins, except for all time."


def choices(words: list[str]) -> list[tuple[str, str]]:
    return [(word, word.replace("_", " ")) for word in words]


# Only their choices or help texts change, so these run no SQL.
WORDS = [
    migrations.AlterField("job", "state", NameField(choices=choices(STATES), max_length=11)),
    migrations.AlterField("job", "reason", models.CharField(choices=choices(REASONS), db_default="", max_length=12)),
    migrations.AlterField(
        "job", "gate_key", NameField(help_text="Which line, rate or limit that is.", max_length=255, null=True)
    ),
    migrations.AlterField(
        "job", "flow_json", models.TextField(help_text="Its line, rate, limit and unique value, as JSON.", null=True)
    ),
    migrations.AlterField(
        "event",
        "exception",
        models.CharField(help_text="The dotted path of what the handler raised.", max_length=255, null=True),
    ),
    migrations.AlterField(
        "place",
        "idle_until",
        InstantField(help_text="When the job was last due to go on by itself, or INDEFINITELY.", null=True),
    ),
    migrations.AlterField(
        "watch",
        "seen_at",
        InstantField(help_text="When the search for problems began that was recorded last.", null=True),
    ),
]

JOBS = [
    migrations.RemoveField("job", "limit_size"),
    migrations.AlterField(
        "job", "known", models.BooleanField(default=False, help_text="Whether its enqueuer had the task.")
    ),
    migrations.AddConstraint(
        "job", models.CheckConstraint(condition=models.Q(state__in=STATES), name="queueops_job_known_state")
    ),
]

OTHERS = [
    migrations.AddConstraint(
        "job",
        models.CheckConstraint(
            condition=~models.Q(state="blocked") | models.Q(gate__isnull=False, gate_key__isnull=False),
            name="queueops_job_blocked_at_a_gate",
        ),
    ),
    migrations.AddIndex(
        "job",
        PartialIndex(
            fields=["state", "gate", "gate_key", "queue", "-priority", "run_after", "id"],
            name="queueops_gated",
            only=models.Q(gate__isnull=False),
        ),
    ),
    migrations.AlterField("key", "meta_digests", models.TextField(default="{}", help_text="JSON, by name.")),
    migrations.AlterField("rollup", "fine_runs", models.JSONField(default=dict, help_text=FINE)),
    migrations.AlterField("rollup", "fine_waits", models.JSONField(default=dict, help_text=FINE)),
    migrations.AlterField(
        "rollup",
        "untimed",
        models.BigIntegerField(default=0, help_text="The attempts that recovery ended, whose times are unknown."),
    ),
    migrations.AlterField(
        "worker",
        "broken",
        models.BooleanField(default=False, help_text="It has no working executor, and cannot start one."),
    ),
    migrations.AlterField(
        "worker", "declares", models.JSONField(default=dict, help_text="The options of each task that it has, by name.")
    ),
    migrations.AlterField("worker", "declares_digest", models.CharField(default="", max_length=12)),
    migrations.AlterField("worker", "heartbeat_every", models.FloatField(default=5, help_text="Seconds.")),
    migrations.AlterField(
        "worker",
        "version",
        models.CharField(default="", help_text="Of queueops: its number and a digest of its code.", max_length=64),
    ),
    migrations.RemoveField("watch", "began_at"),
    migrations.DeleteModel("Recheck"),
    migrations.DeleteModel("Deadline"),
    migrations.DeleteModel("Schedule"),
    migrations.DeleteModel("IntervalSchedule"),
    migrations.DeleteModel("SchedulePause"),
]


class Migration(migrations.Migration):
    needs_stopped_workers = True

    dependencies = [("queueops", "0024_gates_timers_and_schedules")]

    operations = [
        *WORDS,
        *(UnlessDone(operation, copied_later=True) for operation in JOBS),
        *map(UnlessDone, OTHERS),
        # The table has its name already, so these run no SQL either.
        migrations.RenameModel("StoredSchedule", "Schedule"),
        migrations.CreateModel(
            name="StoredSchedule",
            fields=[],
            options={"proxy": True, "default_permissions": (), "indexes": [], "constraints": []},
            bases=("queueops.schedule",),
        ),
        ONE_WAY,
    ]
