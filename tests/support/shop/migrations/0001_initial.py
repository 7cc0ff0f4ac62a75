from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    operations = [
        migrations.CreateModel(
            name="Entry",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("text", models.CharField(max_length=200)),
            ],
        ),
        migrations.CreateModel(
            name="Account",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("changes", models.IntegerField(default=0)),
                (
                    "entry",
                    models.ForeignKey("shop.Entry", models.DO_NOTHING, null=True, db_constraint=False, db_index=False),
                ),
            ],
        ),
        migrations.CreateModel(name="Ticket", fields=[("id", models.UUIDField(primary_key=True, serialize=False))]),
        migrations.CreateModel(
            name="Reading",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "meter", "at", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("meter", models.CharField(max_length=20)),
                ("at", models.DateTimeField()),
            ],
        ),
    ]
