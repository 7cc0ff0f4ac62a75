from django.db import models


class Entry(models.Model):
    """A row of the host project's own data."""

    text = models.CharField(max_length=200)

    def __str__(self):
        return self.text
