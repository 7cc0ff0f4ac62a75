from django.db import migrations, models

import queueops.fields


class Migration(migrations.Migration):
    dependencies = [("queueops", "0014_flow_columns")]

    operations = [
        migrations.CreateModel(
            name="UniqueValue",
            fields=[
                ("digest", queueops.fields.NameField(max_length=64, primary_key=True, serialize=False)),
                (
                    "job_id",
                    models.BigIntegerField(help_text="NULL only inside the transaction that adds the row.", null=True),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Deadline",
            fields=[
                ("id", models.BigIntegerField(help_text="The job's.", primary_key=True, serialize=False)),
                ("at", queueops.fields.InstantField()),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["at"], name="queueops_deadline_at")],
            },
        ),
        migrations.CreateModel(
            name="Place",
            fields=[
                ("id", models.BigIntegerField(help_text="The job's.", primary_key=True, serialize=False)),
                ("line", queueops.fields.NameField(max_length=255)),
                ("position", models.BigIntegerField(help_text="The job's id, or 0 once it has started.")),
                (
                    "idle_until",
                    queueops.fields.InstantField(
                        help_text="When the job was last scheduled for; the year 9000 while it needs a person.",
                        null=True,
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["line", "position", "id"], name="queueops_line"),
                    models.Index(fields=["idle_until"], name="queueops_idle"),
                ],
            },
        ),
        migrations.CreateModel(
            name="RateUse",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("hold", queueops.fields.NameField(max_length=255)),
                ("at", queueops.fields.InstantField()),
                ("total_before", models.BigIntegerField()),
                ("total_after", models.BigIntegerField()),
                ("until", queueops.fields.InstantField(help_text="When it leaves the rate's window.")),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["hold", "at"], name="queueops_rate_window"),
                    models.Index(fields=["until"], name="queueops_rate_until"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Recheck",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("gate", queueops.fields.NameField(max_length=10)),
                (
                    "subject",
                    queueops.fields.NameField(
                        help_text="A line, or the key under which jobs are held.", max_length=255
                    ),
                ),
                ("at", queueops.fields.InstantField()),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["at"], name="queueops_recheck_at"),
                    models.Index(fields=["subject"], name="queueops_recheck_subject"),
                ],
            },
        ),
    ]
