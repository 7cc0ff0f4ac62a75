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
    untimed = models.BigIntegerField(default=0, help_text="The attempts that recovery ended, whose times are unknown.")
    fine_waits = models.JSONField(default=dict, help_text="Counts in the fine bins, except for all time.")
    fine_runs = models.JSONField(default=dict, help_text="Counts in the fine bins, except for all time.")

    class Meta:
        default_permissions = ()
        indexes = [models.Index(name="queueops_rollup_task", fields=["span", "task", "start"])]
        constraints = [models.UniqueConstraint(name="queueops_rollup_once", fields=["span", "start", "queue", "task"])]

    def __str__(self) -> str:
        return f"{self.task or 'all tasks'} at {self.start}"


class Tally(QueueModel):
    """The attempts that one transaction ended, on their way to the rollups."""

    at = InstantField()
    attempts = models.TextField(help_text="A JSON list of [queue, task, outcome, seconds waited, seconds run].")

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"attempts that ended at {self.at}"
