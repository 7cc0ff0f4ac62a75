from django.db import migrations, models

import queueops.fields


class Migration(migrations.Migration):
    dependencies = [
        ("queueops", "0022_origin"),
    ]

    operations = [
        migrations.AddField(
            model_name="acknowledgement",
            name="parts",
            field=models.JSONField(
                help_text="What the problem consisted of then. NULL: its kind has no parts.", null=True
            ),
        ),
        migrations.AddField(
            model_name="alert",
            name="incident",
            field=models.CharField(db_default="", help_text="Its key at a paging service.", max_length=64),
        ),
        migrations.CreateModel(
            name="LoginTry",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "key",
                    queueops.fields.NameField(
                        help_text="A keyed digest of where it came from, with or without the account.", max_length=64
                    ),
                ),
                ("at", queueops.fields.InstantField()),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["key"], name="queueops_login_key")],
            },
        ),
    ]
