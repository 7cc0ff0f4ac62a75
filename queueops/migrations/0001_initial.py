from typing import Any

import django.db.models.deletion
from django.db import migrations, models

import queueops.fields


def vacuum_eagerly(apps: Any, schema_editor: Any) -> None:
    """Each claim steps over the index entries of the jobs claimed since the last vacuum, however large the table."""
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute(
            "ALTER TABLE queueops_job SET (autovacuum_vacuum_scale_factor = 0.01, vacuum_index_cleanup = true)"
        )


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Cause",
            fields=[
                ("fingerprint", models.CharField(max_length=16, primary_key=True, serialize=False)),
                ("task", queueops.fields.NameField(max_length=255)),
                (
                    "exception",
                    models.CharField(help_text="Its type or, where nothing was raised, the reason.", max_length=255),
                ),
                ("place", models.CharField(max_length=255)),
                ("message", models.CharField(max_length=255)),
                ("first_seen", queueops.fields.InstantField(db_index=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Lock",
            fields=[
                ("id", models.IntegerField(primary_key=True, serialize=False)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Pause",
            fields=[
                ("queue", queueops.fields.NameField(max_length=100, primary_key=True, serialize=False)),
                ("reason", models.TextField()),
                ("actor", models.CharField(max_length=255)),
                ("at", queueops.fields.InstantField()),
                ("until", queueops.fields.InstantField(null=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Schedule",
            fields=[
                ("task", queueops.fields.NameField(max_length=255, primary_key=True, serialize=False)),
                ("cron", models.CharField(max_length=255)),
                ("timezone", models.CharField(max_length=64)),
                ("next_at", queueops.fields.InstantField()),
                ("last_at", queueops.fields.InstantField(null=True)),
                ("last_job_id", models.BigIntegerField(null=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                (
                    "id",
                    queueops.fields.NameField(
                        help_text="host:pid:random", max_length=100, primary_key=True, serialize=False
                    ),
                ),
                ("host", models.CharField(max_length=255)),
                ("pid", models.IntegerField()),
                ("boot_id", models.CharField(max_length=64)),
                ("pid_namespace", models.CharField(max_length=64)),
                (
                    "pid_started",
                    models.CharField(help_text="The raw start time, where the system gives one.", max_length=64),
                ),
                ("executors", models.JSONField(default=list, help_text="[pid, raw start time] of each.")),
                ("queues", models.JSONField(default=list, help_text="Empty: all of them.")),
                ("slots", models.IntegerField()),
                ("wants_exclusive", models.CharField(default="", max_length=100)),
                (
                    "exclusive",
                    queueops.fields.NameField(
                        help_text="The exclusive lease that it holds.", max_length=100, null=True, unique=True
                    ),
                ),
                ("started_at", queueops.fields.InstantField()),
                ("heartbeat_at", queueops.fields.InstantField()),
                ("expires_at", queueops.fields.InstantField(help_text="When the last heartbeat goes stale.")),
                (
                    "stopping",
                    models.BooleanField(default=False, help_text="It has been asked to stop, and claims no more."),
                ),
                ("cpu_percent", models.FloatField(default=0)),
                ("memory_bytes", models.BigIntegerField(default=0)),
            ],
            options={
                "default_permissions": ("view",),
            },
        ),
        migrations.CreateModel(
            name="Audit",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", queueops.fields.InstantField()),
                ("actor", models.CharField(max_length=255)),
                ("action", models.CharField(max_length=32)),
                ("target", models.TextField(help_text="In words: a task, a queue, a worker, or a number of jobs.")),
                ("job_id", models.BigIntegerField(null=True)),
                ("note", models.TextField()),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["action", "id"], name="queueops_audit_action")],
            },
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("task", queueops.fields.NameField(max_length=255)),
                ("queue", queueops.fields.NameField(max_length=100)),
                ("priority", models.SmallIntegerField()),
                ("payload", models.TextField(help_text="[args, kwargs] as ASCII JSON.")),
                ("key", queueops.fields.NameField(max_length=255, null=True)),
                (
                    "nonce",
                    models.BigIntegerField(help_text="Random. With the id, it stands in for a key that was not given."),
                ),
                (
                    "backend",
                    models.CharField(help_text="The django.tasks backend that enqueued it.", max_length=100, null=True),
                ),
                ("enqueued_at", queueops.fields.InstantField()),
                ("max_attempts", models.IntegerField()),
                (
                    "provisional",
                    models.BooleanField(help_text="The task was unknown at enqueue, so max_attempts is a default."),
                ),
                ("on_crash", models.CharField(max_length=10)),
                ("backoff_base", models.FloatField()),
                ("backoff_max", models.FloatField()),
                ("timeout", models.FloatField(null=True)),
                ("limit_key", queueops.fields.NameField(max_length=255, null=True)),
                ("limit_size", models.IntegerField(null=True)),
                (
                    "state",
                    queueops.fields.NameField(
                        choices=[
                            ("scheduled", "scheduled"),
                            ("ready", "ready"),
                            ("blocked", "blocked"),
                            ("running", "running"),
                            ("completed", "completed"),
                            ("cancelled", "cancelled"),
                            ("dead", "dead"),
                            ("quarantined", "quarantined"),
                        ],
                        max_length=11,
                    ),
                ),
                (
                    "reason",
                    models.CharField(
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
                        ],
                        db_default="",
                        max_length=12,
                    ),
                ),
                ("run_after", queueops.fields.InstantField()),
                ("changed_at", queueops.fields.InstantField(help_text="When the state last changed.")),
                ("attempts", models.IntegerField(db_default=0)),
                ("crashes", models.IntegerField(db_default=0, help_text="In a row.")),
                ("cancel_requested", models.BooleanField(db_default=False)),
                ("worker", queueops.fields.NameField(db_default="", max_length=100)),
                ("token", models.BigIntegerField(null=True)),
                ("lease_expires_at", queueops.fields.InstantField(null=True)),
                ("started_at", queueops.fields.InstantField(null=True)),
                ("progress", models.JSONField(help_text="An object with done, total and note.", null=True)),
                ("result_json", models.TextField(null=True)),
                ("error", models.TextField(db_default="")),
                (
                    "cause",
                    models.CharField(
                        help_text="The fingerprint of its last failure's Cause.", max_length=16, null=True
                    ),
                ),
            ],
            options={
                "permissions": [
                    ("operate_job", "Can requeue, cancel and resolve jobs, and control queues and workers")
                ],
                "default_permissions": ("add", "view"),
                "indexes": [
                    queueops.fields.PartialIndex(
                        fields=["queue", "-priority", "run_after", "id"],
                        name="queueops_ready",
                        only=models.Q(("state", "ready")),
                    ),
                    queueops.fields.PartialIndex(
                        fields=["run_after"], name="queueops_scheduled", only=models.Q(("state", "scheduled"))
                    ),
                    queueops.fields.PartialIndex(
                        fields=["state", "limit_key", "queue", "-priority", "run_after", "id"],
                        name="queueops_limited",
                        only=models.Q(("limit_key__isnull", False)),
                    ),
                    queueops.fields.PartialIndex(
                        fields=["state", "cause", "changed_at", "id"],
                        name="queueops_failing",
                        only=models.Q(("cause__isnull", False)),
                    ),
                    models.Index(fields=["state", "changed_at", "id"], name="queueops_recent"),
                    models.Index(fields=["state", "queue", "task", "changed_at", "id"], name="queueops_census"),
                ],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(
                            (
                                "state__in",
                                [
                                    "scheduled",
                                    "ready",
                                    "blocked",
                                    "running",
                                    "completed",
                                    "cancelled",
                                    "dead",
                                    "quarantined",
                                ],
                            )
                        ),
                        name="queueops_job_state",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(
                                ("lease_expires_at__isnull", False),
                                ("state", "running"),
                                ("token__isnull", False),
                                models.Q(("worker", ""), _negated=True),
                            ),
                            models.Q(
                                models.Q(("state", "running"), _negated=True),
                                ("lease_expires_at__isnull", True),
                                ("token__isnull", True),
                            ),
                            _connector="OR",
                        ),
                        name="queueops_job_leased_when_running",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            ("attempts__gte", 0), ("attempts__lte", models.F("max_attempts")), ("max_attempts__gte", 1)
                        ),
                        name="queueops_job_attempts",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(("priority__range", (-100, 100))), name="queueops_job_priority"
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("state", "blocked"), _negated=True), ("limit_key__isnull", False), _connector="OR"
                        ),
                        name="queueops_job_blocked_by_a_limit",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("state__in", ["dead", "quarantined"]), _negated=True),
                            models.Q(("reason", ""), _negated=True),
                            _connector="OR",
                        ),
                        name="queueops_job_stopped_for_a_reason",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", queueops.fields.InstantField()),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("enqueued", "enqueued"),
                            ("claimed", "claimed"),
                            ("completed", "completed"),
                            ("failed", "failed"),
                            ("snoozed", "snoozed"),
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
                (
                    "state",
                    models.CharField(db_default="", help_text="The job's new state, if it changed.", max_length=11),
                ),
                ("reason", models.CharField(db_default="", max_length=12)),
                ("actor", models.CharField(db_default="", help_text="A worker's id, or a person.", max_length=255)),
                ("token", models.BigIntegerField(null=True)),
                ("attempt", models.IntegerField(null=True)),
                ("step", models.CharField(db_default="", max_length=100)),
                ("note", models.TextField(db_default="")),
                (
                    "detail",
                    models.TextField(db_default="", help_text="A traceback, or the JSON result that came too late."),
                ),
                (
                    "job",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="events",
                        to="queueops.job",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
                "default_permissions": ("view",),
            },
        ),
        migrations.CreateModel(
            name="Key",
            fields=[
                ("digest", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("task", queueops.fields.NameField(max_length=255)),
                ("payload_digest", models.CharField(max_length=64)),
                ("max_attempts", models.IntegerField()),
                (
                    "job",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="queueops.job",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Rollup",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("span", models.IntegerField(help_text="Seconds, or 0 for all time.")),
                ("start", queueops.fields.InstantField()),
                ("queue", queueops.fields.NameField(max_length=100)),
                ("task", queueops.fields.NameField(max_length=255)),
                ("completed", models.BigIntegerField(default=0)),
                ("retried", models.BigIntegerField(default=0)),
                ("snoozed", models.BigIntegerField(default=0)),
                ("dead", models.BigIntegerField(default=0)),
                ("quarantined", models.BigIntegerField(default=0)),
                ("cancelled", models.BigIntegerField(default=0)),
                ("wait_seconds", models.FloatField(default=0)),
                ("run_seconds", models.FloatField(default=0)),
                ("waits", models.JSONField(default=list, help_text="Counts in the bins of rules.histograms.")),
                ("runs", models.JSONField(default=list, help_text="Counts in the bins of rules.histograms.")),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["span", "task", "start"], name="queueops_rollup_task")],
                "constraints": [
                    models.UniqueConstraint(fields=("span", "start", "queue", "task"), name="queueops_rollup_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="Log",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("token", models.BigIntegerField()),
                ("text", models.TextField()),
                (
                    "job",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="logs",
                        to="queueops.job",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
                "default_permissions": (),
                "constraints": [models.UniqueConstraint(fields=("job", "token"), name="queueops_log_once")],
            },
        ),
        migrations.CreateModel(
            name="Step",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", queueops.fields.NameField(max_length=100)),
                ("token", models.BigIntegerField()),
                ("worker", queueops.fields.NameField(max_length=100)),
                ("started_at", queueops.fields.InstantField()),
                ("finished_at", queueops.fields.InstantField(null=True)),
                (
                    "result_json",
                    models.TextField(help_text="NULL on a finished step: its result could not be stored.", null=True),
                ),
                ("owner_left", models.BooleanField(default=False, help_text="Its handler is known to have ended.")),
                (
                    "job",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="steps",
                        to="queueops.job",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
                "default_permissions": (),
                "constraints": [models.UniqueConstraint(fields=("job", "name"), name="queueops_step_once")],
            },
        ),
        migrations.RunPython(vacuum_eagerly, migrations.RunPython.noop, hints={"model_name": "job"}),
    ]
