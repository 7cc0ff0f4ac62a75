from django.db import migrations, models

import queueops.fields


class Migration(migrations.Migration):
    dependencies = [("queueops", "0016_workflow_columns")]

    operations = [
        migrations.CreateModel(
            name="Batch",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=255)),
                ("total", models.IntegerField()),
                ("allow_failures", models.BooleanField()),
                ("created_at", queueops.fields.InstantField()),
                (
                    "ended_at",
                    queueops.fields.InstantField(help_text="NULL again when a member is requeued.", null=True),
                ),
                ("waiter_id", models.BigIntegerField(help_text="The job that waits for it.", null=True)),
                (
                    "step",
                    queueops.fields.NameField(
                        help_text="The step in which that job waits. Empty for a `then` job.", max_length=100
                    ),
                ),
                (
                    "failed_when_let_go",
                    models.IntegerField(help_text="NULL until the job that waits has been let go.", null=True),
                ),
                ("failed_and_pruned", models.IntegerField(default=0)),
                ("action", models.CharField(help_text="cancel or retry.", max_length=10, null=True)),
                ("action_at", queueops.fields.InstantField(null=True)),
                ("action_actor", models.CharField(default="", max_length=255)),
                ("action_note", models.TextField(default="")),
                (
                    "action_after",
                    models.BigIntegerField(help_text="The last member that it has reached. NULL: all.", null=True),
                ),
            ],
            options={
                "verbose_name_plural": "batches",
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["ended_at", "id"], name="queueops_batch_ended"),
                    models.Index(fields=["waiter_id"], name="queueops_batch_waiter"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Member",
            fields=[
                ("id", models.BigIntegerField(help_text="The job's.", primary_key=True, serialize=False)),
                ("batch_id", models.BigIntegerField()),
                ("standing", queueops.fields.NameField(help_text="pending, completed or failed.", max_length=9)),
                (
                    "failed_when_let_go",
                    models.BooleanField(
                        help_text="It has been requeued since the job that waited was told that it had failed.",
                        null=True,
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["batch_id", "standing", "id"], name="queueops_members")],
            },
        ),
    ]
