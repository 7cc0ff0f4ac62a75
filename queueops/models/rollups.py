"""Counts and durations that outlive the jobs, for charts and metrics."""

from django.db import models

from queueops.fields import InstantField, NameField
from queueops.models.base import QueueModel


class Rollup(QueueModel):
    """The attempts that ended in one span of time. The row with an empty queue and task sums up the others."""

    MINUTE, HOUR, EVER = 60, 3600, 0

    span = models.IntegerField(help_text="Seconds, or 0 for all time.")
    start = InstantField()
    queue = NameField(max_length=100)
    task = NameField(max_length=255)
    completed = models.BigIntegerField(default=0)
    retried = models.BigIntegerField(default=0)
    snoozed = models.BigIntegerField(default=0)
    dead = models.BigIntegerField(default=0)
    quarantined = models.BigIntegerField(default=0)
    cancelled = models.BigIntegerField(default=0)
    wait_seconds = models.FloatField(default=0)
    run_seconds = models.FloatField(default=0)
    waits = models.JSONField(default=list, help_text="Counts in the bins of rules.histograms.")
    runs = models.JSONField(default=list, help_text="Counts in the bins of rules.histograms.")

    class Meta:
        default_permissions = ()
        indexes = [models.Index(name="queueops_rollup_task", fields=["span", "task", "start"])]
        constraints = [models.UniqueConstraint(name="queueops_rollup_once", fields=["span", "start", "queue", "task"])]

    def __str__(self) -> str:
        return f"{self.task or 'all tasks'} at {self.start}"
