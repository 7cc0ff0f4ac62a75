from django.db import migrations, models

import queueops.fields


class Migration(migrations.Migration):
    dependencies = [("queueops", "0006_fine_times")]

    operations = [
        migrations.CreateModel(
            name="Tally",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", queueops.fields.InstantField()),
                (
                    "attempts",
                    models.TextField(help_text="A JSON list of [queue, task, outcome, seconds waited, seconds run]."),
                ),
            ],
            options={"default_permissions": ()},
        ),
        migrations.AddIndex(
            model_name="cause", index=models.Index(fields=["task", "exception"], name="queueops_cause_task")
        ),
    ]
