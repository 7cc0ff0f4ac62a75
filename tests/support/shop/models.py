from django.db import models


class Entry(models.Model):
    """A row of the host project's own data."""

    text = models.CharField(max_length=200)

    def __str__(self):
        return self.text


class Account(models.Model):
    """A row for a backfill, which counts how often it has been changed."""

    changes = models.IntegerField(default=0)
    entry = models.ForeignKey(Entry, models.DO_NOTHING, null=True, db_constraint=False, db_index=False)

    def __str__(self):
        return f"account {self.pk}"


class Ticket(models.Model):
    id = models.UUIDField(primary_key=True)

    def __str__(self):
        return str(self.pk)


class Reading(models.Model):
    pk = models.CompositePrimaryKey("meter", "at")
    meter = models.CharField(max_length=20)
    at = models.DateTimeField()

    def __str__(self):
        return str(self.pk)
