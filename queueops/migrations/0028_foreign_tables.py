import django.db.models.deletion
from django.db import migrations, models

import queueops.fields
from queueops.migrations._resumable import UnlessDone


class Migration(migrations.Migration):
    dependencies = [
        ("queueops", "0027_foreign_columns"),
    ]

    operations = [
        # Only its help text changes, so this runs no SQL.
        migrations.AlterField(
            model_name="job",
            name="on_timeout",
            field=models.CharField(help_text="dead, fail or discard. NULL: it is retried.", max_length=10, null=True),
        ),
        UnlessDone(
            migrations.CreateModel(
                name="JobGroup",
                fields=[
                    (
                        "id",
                        models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID"),
                    ),
                    ("name", queueops.fields.NameField(max_length=255, unique=True)),
                    ("at", queueops.fields.InstantField()),
                    ("batch_id", models.BigIntegerField(null=True)),
                    (
                        "size",
                        models.IntegerField(
                            help_text="How many results it waits for. NULL: that is not known yet.", null=True
                        ),
                    ),
                    (
                        "added",
                        models.IntegerField(default=0, help_text="Further results, which its members have announced."),
                    ),
                    ("arrived", models.IntegerField(default=0)),
                    (
                        "closer_id",
                        models.BigIntegerField(help_text="The job that is to act on the results.", null=True),
                    ),
                ],
                options={
                    "default_permissions": (),
                },
            )
        ),
        UnlessDone(
            migrations.CreateModel(
                name="StoredMemo",
                fields=[
                    (
                        "id",
                        models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID"),
                    ),
                    ("name", queueops.fields.NameField(max_length=255)),
                    ("part", queueops.fields.NameField(max_length=255)),
                    ("text", models.TextField()),
                    ("job_id", models.BigIntegerField(help_text="The job whose ending it tells of.", null=True)),
                    ("at", queueops.fields.InstantField()),
                ],
                options={
                    "default_permissions": (),
                },
            )
        ),
        UnlessDone(
            migrations.CreateModel(
                name="JobAlias",
                fields=[
                    (
                        "id",
                        models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID"),
                    ),
                    ("kind", queueops.fields.NameField(max_length=20)),
                    ("name", queueops.fields.NameField(max_length=255)),
                    (
                        "job",
                        models.ForeignKey(
                            db_constraint=False,
                            db_index=False,
                            on_delete=django.db.models.deletion.DO_NOTHING,
                            related_name="aliases",
                            to="queueops.job",
                        ),
                    ),
                ],
                options={
                    "default_permissions": (),
                },
            )
        ),
        UnlessDone(migrations.AddIndex("jobgroup", models.Index(fields=["at"], name="queueops_group_age"))),
        UnlessDone(migrations.AddIndex("jobalias", models.Index(fields=["name"], name="queueops_alias_name"))),
        UnlessDone(migrations.AddIndex("jobalias", models.Index(fields=["job"], name="queueops_alias_job"))),
        UnlessDone(migrations.AddIndex("storedmemo", models.Index(fields=["job_id"], name="queueops_memo_job"))),
        UnlessDone(migrations.AddIndex("storedmemo", models.Index(fields=["at"], name="queueops_memo_age"))),
        UnlessDone(
            migrations.AddConstraint(
                "storedmemo", models.UniqueConstraint(fields=("name", "part"), name="queueops_memo_once")
            )
        ),
    ]
