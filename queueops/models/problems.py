"""What is known about the open problems, and the messages about them."""

from django.db import models

from queueops.fields import InstantField
from queueops.models.base import QueueModel


class Acknowledgement(QueueModel):
    """Somebody knows of a problem. The row means nothing once ``until`` has passed."""

    problem = models.CharField(max_length=16, primary_key=True, help_text="Its key.")
    actor = models.CharField(max_length=255)
    note = models.TextField()
    at = InstantField()
    until = InstantField()
    lapses_at = InstantField(help_text="From then on, a look that does not find the problem ends it.")
    parts = models.JSONField(null=True, help_text="What the problem consisted of then. NULL: its kind has no parts.")

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.problem}, by {self.actor}"


class Watch(QueueModel):
    """The one row in which workers keep what has been said about each problem."""

    ID = 1

    id = models.IntegerField(primary_key=True)
    seen_at = InstantField(null=True, help_text="When the search for problems began that was recorded last.")
    problems = models.JSONField(default=dict, help_text="A rules.alerts.Watched under each problem's key.")

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"the problems at {self.seen_at}"


class Alert(QueueModel):
    """A message on its way to one channel. It is deleted once it has arrived."""

    channel = models.CharField(max_length=8, help_text="A short digest of its URL, which is a secret.")
    channel_name = models.CharField(max_length=64)
    at = InstantField()
    title = models.TextField()
    body = models.TextField()
    good_news = models.BooleanField()
    incident = models.CharField(max_length=64, db_default="", help_text="Its key at a paging service.")
    tries = models.IntegerField(default=0)
    try_at = InstantField(help_text="When the next try may begin.")
    error = models.CharField(max_length=255, default="", help_text="Why the last try failed.")

    class Meta:
        default_permissions = ()
        indexes = [models.Index(name="queueops_alert_channel", fields=["channel", "id"])]

    def __str__(self) -> str:
        return self.title
