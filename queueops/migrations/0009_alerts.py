from django.db import migrations, models

import queueops.fields


class Migration(migrations.Migration):
    dependencies = [("queueops", "0008_actions")]

    operations = [
        migrations.CreateModel(
            name="Acknowledgement",
            fields=[
                ("problem", models.CharField(help_text="Its key.", max_length=16, primary_key=True, serialize=False)),
                ("actor", models.CharField(max_length=255)),
                ("note", models.TextField()),
                ("at", queueops.fields.InstantField()),
                ("until", queueops.fields.InstantField()),
                (
                    "lapses_at",
                    queueops.fields.InstantField(
                        help_text="From then on, a look that does not find the problem ends it."
                    ),
                ),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Watch",
            fields=[
                ("id", models.IntegerField(primary_key=True, serialize=False)),
                ("began_at", queueops.fields.InstantField(help_text="When the latest look began.")),
                (
                    "seen_at",
                    queueops.fields.InstantField(help_text="When the look began that was recorded last.", null=True),
                ),
                (
                    "problems",
                    models.JSONField(default=dict, help_text="A rules.alerts.Watched under each problem's key."),
                ),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Alert",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("channel", models.CharField(help_text="A short digest of its URL, which is a secret.", max_length=8)),
                ("channel_name", models.CharField(max_length=64)),
                ("at", queueops.fields.InstantField()),
                ("title", models.TextField()),
                ("body", models.TextField()),
                ("good_news", models.BooleanField()),
                ("tries", models.IntegerField(default=0)),
                ("try_at", queueops.fields.InstantField(help_text="When the next try may begin.")),
                ("error", models.CharField(default="", help_text="Why the last try failed.", max_length=255)),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["channel", "id"], name="queueops_alert_channel")],
            },
        ),
    ]
