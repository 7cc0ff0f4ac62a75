"""Tables for bulk actions and for the receipts of forms. Older workers do not use them."""

from django.db import migrations, models

import queueops.fields


class Migration(migrations.Migration):
    dependencies = [
        ("queueops", "0007_tallies"),
    ]

    operations = [
        migrations.CreateModel(
            name="BulkAction",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "key",
                    queueops.fields.NameField(
                        help_text="Of the confirmation, which begins one action at most.", max_length=64, unique=True
                    ),
                ),
                ("audit_id", models.BigIntegerField(unique=True)),
                ("at", queueops.fields.InstantField()),
                ("actor", models.CharField(max_length=255)),
                ("note", models.TextField()),
                ("action", models.CharField(max_length=32)),
                ("discards", models.BooleanField(help_text="It cancels dead or quarantined jobs.")),
                ("quarantined", models.BooleanField(help_text="It may touch quarantined jobs.")),
                ("described", models.JSONField(help_text="[name, value] of each filter that chose the jobs.")),
                ("came_from", models.TextField(help_text="The path of the list on which they were chosen.")),
                ("counted_at", queueops.fields.InstantField(help_text="A job that has changed since is left alone.")),
                ("total", models.IntegerField()),
                ("minutes", models.IntegerField(help_text="Over which the jobs' due times are spread.")),
                (
                    "spread_over",
                    models.IntegerField(help_text="How many jobs were left when it last began or resumed."),
                ),
                (
                    "last_due",
                    queueops.fields.InstantField(help_text="Of the last job that its spread has scheduled.", null=True),
                ),
                ("trial", models.IntegerField(help_text="It stops once it has changed this many.", null=True)),
                ("status", models.CharField(max_length=16)),
                ("changed", models.IntegerField(default=0)),
                (
                    "asked_to_stop",
                    models.IntegerField(default=0, help_text="Of those changed, the ones that were running."),
                ),
                ("advanced_at", queueops.fields.InstantField(help_text="Of its latest batch.")),
                ("examples", models.JSONField(default=list, help_text="The ids of the first jobs that it changed.")),
                ("skipped", models.JSONField(default=dict, help_text="For each reason, the count and the first ids.")),
                (
                    "history",
                    models.JSONField(default=list, help_text="Each stop and resumption: at, what, actor and note."),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["status"], name="queueops_bulk_status")],
            },
        ),
        migrations.CreateModel(
            name="BulkBatch",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("bulk_id", models.BigIntegerField()),
                ("job_ids", models.JSONField()),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["bulk_id", "id"], name="queueops_batch_order")],
            },
        ),
        migrations.CreateModel(
            name="Receipt",
            fields=[
                (
                    "key",
                    queueops.fields.NameField(
                        help_text="A digest of the form, as it was sent.",
                        max_length=64,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("at", queueops.fields.InstantField()),
                ("answer", models.JSONField(null=True)),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["at"], name="queueops_receipt_at")],
            },
        ),
    ]
