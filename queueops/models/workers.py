"""Workers, and what steers them: retentions, pauses and locks."""

from django.db import models

from queueops.fields import InstantField, NameField
from queueops.models.base import QueueModel
from queueops.rules import served_queues


class Worker(QueueModel):
    """The registration of one ``runworker``."""

    id = NameField(max_length=100, primary_key=True, help_text="host:pid:random")
    host = models.CharField(max_length=255)
    pid = models.IntegerField()
    boot_id = models.CharField(max_length=64)
    pid_namespace = models.CharField(max_length=64)
    pid_started = models.CharField(max_length=64, help_text="The raw start time, where the system gives one.")
    executors = models.JSONField(default=list, help_text="[pid, raw start time] of each.")
    queues = models.JSONField(default=list, help_text="Empty: all of them.")
    slots = models.IntegerField()
    wants_exclusive = models.CharField(max_length=100, default="")
    exclusive = NameField(max_length=100, null=True, unique=True, help_text="The exclusive lease that it holds.")
    started_at = InstantField()
    heartbeat_at = InstantField()
    expires_at = InstantField(help_text="When the last heartbeat goes stale.")
    stopping = models.BooleanField(default=False, help_text="It has been asked to stop, and claims no more.")
    cpu_percent = models.FloatField(default=0)
    memory_bytes = models.BigIntegerField(default=0)
    version = models.CharField(max_length=64, default="", help_text="Of queueops: its number and a digest of its code.")
    declares = models.JSONField(default=dict, help_text="The options of each task that it has, by name.")
    declares_digest = models.CharField(max_length=12, default="")
    team = models.CharField(max_length=12, default="", help_text="The same for workers that share one leader.")
    start_error = models.TextField(null=True, help_text="Why its last executor could not start.")
    broken = models.BooleanField(default=False, help_text="It has no working executor, and cannot start one.")
    why_not_forked = models.TextField(null=True, help_text="Why its executors are started afresh.")
    heartbeat_every = models.FloatField(default=5, help_text="Seconds.")

    class Meta:
        default_permissions = ("view",)

    def __str__(self) -> str:
        return str(self.id)

    def serves(self, queue: str) -> bool:
        return served_queues.serves(self.queues, queue)


class Retention(QueueModel):
    """A task's ``keep``, as workers last declared it. Whoever prunes may not have the task's code."""

    task = NameField(max_length=255)
    seconds = models.FloatField(null=True, help_text="NULL: for ever.")

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(name="queueops_retention_once", fields=["task"])]

    def __str__(self) -> str:
        return str(self.task)


class Pause(QueueModel):
    """A paused queue. The row means nothing once ``until`` has passed."""

    queue = NameField(max_length=100, primary_key=True)
    reason = models.TextField()
    actor = models.CharField(max_length=255)
    at = InstantField()
    until = InstantField(null=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.queue)


class Lock(QueueModel):
    """A row that exists only to be locked until the end of a transaction."""

    id = models.IntegerField(primary_key=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"lock {self.id}"
