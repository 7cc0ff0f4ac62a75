"""What holds back the jobs of a task or a tenant."""

from django.db import models

from queueops.fields import InstantField, NameField
from queueops.models.base import QueueModel
from queueops.rules.pauses import Scope, Target


class JobPause(QueueModel):
    """A paused task or tenant. The row means nothing once ``until`` has passed."""

    key = NameField(max_length=255, primary_key=True, help_text="The gate_key of the jobs that it holds.")
    scope = models.CharField(max_length=10, help_text="task or tenant")
    name = models.CharField(max_length=255)
    reason = models.TextField()
    actor = models.CharField(max_length=255)
    at = InstantField()
    until = InstantField(null=True)

    class Meta:
        default_permissions = ()
        indexes = [models.Index(name="queueops_jobpause_at", fields=["at"])]

    def __str__(self) -> str:
        return str(self.target)

    @property
    def target(self) -> Target:
        return Target(self.scope, self.name)


class Breaker(QueueModel):
    """A breaker has a row from its first failure on."""

    key = NameField(max_length=255, primary_key=True, help_text="The gate_key of the jobs that it holds.")
    name = models.CharField(max_length=255)
    tried = models.JSONField(default=list, help_text="The ids of the jobs that have failed in a row, or probed.")
    tasks = models.JSONField(default=list, help_text="Of those jobs.")
    exception = models.CharField(max_length=255, default="", help_text="Of the last failure.")
    failed_id = models.BigIntegerField(null=True, help_text="The job that failed last.")
    opened_at = InstantField(null=True, help_text="NULL: it is closed.")
    closed_at = InstantField(null=True, help_text="An attempt that began before then does not count.")
    wait = models.IntegerField(default=0, help_text="Seconds between one probe's end and the next probe.")
    probe_at = InstantField(null=True, help_text="When the next probe may start.")
    probe_id = models.BigIntegerField(null=True, help_text="The job that is probing.")

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.target)

    @property
    def target(self) -> Target:
        return Target(Scope.BREAKER, self.name)
