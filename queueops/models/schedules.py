"""Schedules, be they declared on a task or stored by a call."""

from enum import StrEnum, auto
from typing import ClassVar

from django.db import models

from queueops.fields import InstantField, NameField
from queueops.models.base import QueueManager, QueueModel
from queueops.rules.schedules.cron import Cron
from queueops.rules.schedules.timing import Every, Timing


class Refused(StrEnum):
    """Why a tick made no job."""

    ERROR = auto()  # the job's request could not be made
    UNKNOWN_TASK = auto()


class Schedule(QueueModel):
    """A declared schedule goes by its task's name, and takes its arguments and options from the task's code."""

    name = NameField(max_length=255)
    stored = models.BooleanField(db_default=True, help_text="False: it is declared on its task.")
    revision = models.BigIntegerField(help_text="Random, and new after each edit.")

    # When: cron and timezone, or every
    cron = models.CharField(max_length=255, null=True)
    timezone = models.CharField(max_length=64, null=True)
    every = models.FloatField(null=True, help_text="Seconds.")
    overlap = models.CharField(max_length=8)

    # What. An option that is NULL follows the task, as it is deployed at each tick.
    task = NameField(max_length=255)
    payload = models.TextField(help_text="[args, kwargs] as ASCII JSON.")
    meta_json = models.TextField(null=True)
    queue = NameField(max_length=100, null=True)
    priority = models.SmallIntegerField(null=True)
    max_attempts = models.IntegerField(null=True)
    delay = models.FloatField(null=True, help_text="Seconds from a tick until its job is due.")

    # When it is next due, and what came of its ticks
    next_at = InstantField(null=True, help_text="NULL while it is paused.")
    last_at = InstantField(null=True)
    last_job_id = models.BigIntegerField(null=True)
    hand_job_id = models.BigIntegerField(null=True, help_text="The last job that was run by hand.")
    skips = models.BigIntegerField(null=True, help_text="Ticks dropped because the last job was unfinished.")
    skipped_at = InstantField(null=True, help_text="The last of those.")
    refused = models.CharField(max_length=12, null=True, help_text="Why its last tick made no job.")
    refused_at = InstantField(null=True, help_text="Since when every tick has been refused.")
    error = models.TextField(null=True)

    # Its pause
    paused_at = InstantField(null=True)
    paused_by = models.CharField(max_length=255, null=True)
    pause_reason = models.TextField(null=True)

    # The end of a declared schedule
    undeclared_at = InstantField(null=True, help_text="Since when workers have run without its task.")
    removed = models.BooleanField(
        db_default=False, help_text="It went while it was paused, and is kept so that a deploy brings it back paused."
    )

    class Meta:
        db_table = "queueops_schedules"
        default_permissions = ()
        indexes = [
            models.Index(name="queueops_stored_due", fields=["next_at", "task"]),
            models.Index(name="queueops_stored_task", fields=["task", "name"]),
            models.Index(name="queueops_stored_refused", fields=["refused_at"]),
            models.Index(name="queueops_schedule_kind", fields=["stored", "name"]),
        ]
        constraints = [models.UniqueConstraint(name="queueops_schedule_named_once", fields=["name", "stored"])]

    def __str__(self) -> str:
        return str(self.name)

    @property
    def timing(self) -> Timing:
        return Every(self.every) if self.every else Cron(self.cron or "", self.timezone or "")

    @property
    def job_ids(self) -> list[int]:
        """The jobs that ``overlap="skip"`` waits for, the older first."""
        return sorted({job_id for job_id in (self.last_job_id, self.hand_job_id) if job_id})

    @property
    def newest_job_id(self) -> int:
        return max(self.job_ids, default=0)


class StoredScheduleManager(QueueManager["StoredSchedule"]):
    def get_queryset(self) -> models.QuerySet["StoredSchedule"]:
        return super().get_queryset().filter(stored=True)


class StoredSchedule(Schedule):
    """A schedule that `queueops.schedule` or the dashboard has stored. Change it only through those.

    Attributes:
        name (str): As it was given.
        task (str): The name of the task that it enqueues.
        cron (str | None): Its expression.
        timezone (str | None): In which that is read.
        every (float | None): Its interval in seconds, if it has no `cron`.
        next_at (datetime | None): When its next tick is due. `None` while it is paused.
        last_job_id (int | None): The last job that it made.
    """

    objects: ClassVar[StoredScheduleManager] = StoredScheduleManager()

    class Meta:
        proxy = True
        default_permissions = ()
