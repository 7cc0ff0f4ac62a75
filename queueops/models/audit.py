"""The record of who did what."""

from django.db import models

from queueops.fields import InstantField
from queueops.models.base import QueueModel


class Audit(QueueModel):
    """Who did what, when and why. It is never pruned, so it outlives the job."""

    at = InstantField()
    actor = models.CharField(max_length=255)
    action = models.CharField(max_length=32)
    target = models.TextField(help_text="In words: a task, a queue, a worker, or a number of jobs.")
    job_id = models.BigIntegerField(null=True)
    note = models.TextField()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(name="queueops_audit_action", fields=["action", "id"])]

    def __str__(self) -> str:
        return f"{self.actor} {self.action} {self.target}"
