from django.db import migrations, models

import queueops.fields
from queueops.migrations._resumable import UnlessDone


class Migration(migrations.Migration):
    dependencies = [
        ("queueops", "0028_foreign_tables"),
    ]

    operations = [
        UnlessDone(
            migrations.CreateModel(
                name="Breaker",
                fields=[
                    (
                        "key",
                        queueops.fields.NameField(
                            help_text="The gate_key of the jobs that it holds.",
                            max_length=255,
                            primary_key=True,
                            serialize=False,
                        ),
                    ),
                    ("name", models.CharField(max_length=255)),
                    (
                        "tried",
                        models.JSONField(
                            default=list, help_text="The ids of the jobs that have failed in a row, or probed."
                        ),
                    ),
                    ("tasks", models.JSONField(default=list, help_text="Of those jobs.")),
                    ("exception", models.CharField(default="", help_text="Of the last failure.", max_length=255)),
                    ("failed_id", models.BigIntegerField(help_text="The job that failed last.", null=True)),
                    ("opened_at", queueops.fields.InstantField(help_text="NULL: it is closed.", null=True)),
                    (
                        "closed_at",
                        queueops.fields.InstantField(
                            help_text="An attempt that began before then does not count.", null=True
                        ),
                    ),
                    (
                        "wait",
                        models.IntegerField(default=0, help_text="Seconds between one probe's end and the next probe."),
                    ),
                    ("probe_at", queueops.fields.InstantField(help_text="When the next probe may start.", null=True)),
                    ("probe_id", models.BigIntegerField(help_text="The job that is probing.", null=True)),
                ],
                options={
                    "default_permissions": (),
                },
            )
        ),
        UnlessDone(
            migrations.CreateModel(
                name="JobPause",
                fields=[
                    (
                        "key",
                        queueops.fields.NameField(
                            help_text="The gate_key of the jobs that it holds.",
                            max_length=255,
                            primary_key=True,
                            serialize=False,
                        ),
                    ),
                    ("scope", models.CharField(help_text="task or tenant", max_length=10)),
                    ("name", models.CharField(max_length=255)),
                    ("reason", models.TextField()),
                    ("actor", models.CharField(max_length=255)),
                    ("at", queueops.fields.InstantField()),
                    ("until", queueops.fields.InstantField(null=True)),
                ],
                options={
                    "default_permissions": (),
                },
            )
        ),
        UnlessDone(migrations.AddIndex("jobpause", models.Index(fields=["at"], name="queueops_jobpause_at"))),
        # Only their choices change, so these two run no SQL.
        migrations.AlterField(
            model_name="job",
            name="gate",
            field=queueops.fields.NameField(
                choices=[("line", "line"), ("rate", "rate"), ("limit", "limit"), ("keys", "keys"), ("pause", "pause")],
                help_text="What holds it while it is blocked. While it is ready or running, what counts it.",
                max_length=10,
                null=True,
            ),
        ),
        migrations.AlterField(
            model_name="timer",
            name="kind",
            field=queueops.fields.NameField(
                choices=[
                    ("line", "line"),
                    ("rate", "rate"),
                    ("limit", "limit"),
                    ("pause", "pause"),
                    ("batch_end", "batch end"),
                    ("batch_action", "batch action"),
                    ("wake", "wake"),
                    ("expiry", "expiry"),
                    ("wanted", "wanted"),
                ],
                max_length=12,
            ),
        ),
    ]
