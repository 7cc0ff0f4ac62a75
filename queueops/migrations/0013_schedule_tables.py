from django.db import migrations, models

import queueops.fields


class Migration(migrations.Migration):
    dependencies = [("queueops", "0012_tick_outcomes")]

    operations = [
        migrations.CreateModel(
            name="IntervalSchedule",
            fields=[
                ("next_at", queueops.fields.InstantField()),
                ("last_at", queueops.fields.InstantField(null=True)),
                ("last_job_id", models.BigIntegerField(null=True)),
                ("hand_job_id", models.BigIntegerField(help_text="The last job that was run by hand.", null=True)),
                (
                    "skips",
                    models.BigIntegerField(help_text="Ticks dropped because the last job was unfinished.", null=True),
                ),
                ("skipped_at", queueops.fields.InstantField(help_text="The last of those.", null=True)),
                ("refused", models.CharField(help_text="Why its last tick made no job.", max_length=12, null=True)),
                (
                    "refused_at",
                    queueops.fields.InstantField(help_text="Since when every tick has been refused.", null=True),
                ),
                ("error", models.TextField(null=True)),
                ("task", queueops.fields.NameField(max_length=255, primary_key=True, serialize=False)),
                ("every", models.FloatField(help_text="Seconds.")),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="SchedulePause",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("stored", models.BooleanField()),
                ("name", queueops.fields.NameField(max_length=255)),
                ("reason", models.TextField()),
                ("actor", models.CharField(max_length=255)),
                ("at", queueops.fields.InstantField()),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(fields=("name", "stored"), name="queueops_schedule_paused_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="StoredSchedule",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("next_at", queueops.fields.InstantField()),
                ("last_at", queueops.fields.InstantField(null=True)),
                ("last_job_id", models.BigIntegerField(null=True)),
                ("hand_job_id", models.BigIntegerField(help_text="The last job that was run by hand.", null=True)),
                (
                    "skips",
                    models.BigIntegerField(help_text="Ticks dropped because the last job was unfinished.", null=True),
                ),
                ("skipped_at", queueops.fields.InstantField(help_text="The last of those.", null=True)),
                ("refused", models.CharField(help_text="Why its last tick made no job.", max_length=12, null=True)),
                (
                    "refused_at",
                    queueops.fields.InstantField(help_text="Since when every tick has been refused.", null=True),
                ),
                ("error", models.TextField(null=True)),
                ("name", queueops.fields.NameField(max_length=255, unique=True)),
                ("revision", models.BigIntegerField(help_text="Random, and new after each edit.")),
                ("cron", models.CharField(max_length=255, null=True)),
                ("timezone", models.CharField(max_length=64, null=True)),
                ("every", models.FloatField(help_text="Seconds.", null=True)),
                ("overlap", models.CharField(max_length=8)),
                ("task", queueops.fields.NameField(max_length=255)),
                ("payload", models.TextField(help_text="[args, kwargs] as ASCII JSON.")),
                ("meta_json", models.TextField(null=True)),
                ("queue", queueops.fields.NameField(max_length=100, null=True)),
                ("priority", models.SmallIntegerField(null=True)),
                ("max_attempts", models.IntegerField(null=True)),
                ("delay", models.FloatField(help_text="Seconds from a tick until its job is due.", null=True)),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["next_at", "task"], name="queueops_stored_due"),
                    models.Index(fields=["task", "name"], name="queueops_stored_task"),
                    models.Index(fields=["refused_at"], name="queueops_stored_refused"),
                ],
            },
        ),
    ]
