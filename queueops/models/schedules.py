"""Schedules. Workers of earlier releases read every ``Schedule`` as a task's cron, so each kind has its own table."""

from datetime import UTC, datetime
from enum import StrEnum, auto
from typing import ClassVar

from django.db import models

from queueops.fields import InstantField, NameField, to_micros
from queueops.models.base import QueueModel
from queueops.rules.cron import Cron
from queueops.rules.timing import Every, Timing

# The next tick of a paused schedule, and when a job is due that waits without a deadline. It keeps the row out of every
# worker's way, those of earlier releases included.
NEVER = to_micros(datetime(9000, 1, 1, tzinfo=UTC))


class Refused(StrEnum):
    """Why a tick made no job."""

    ERROR = auto()  # the job's request could not be made
    UNKNOWN_TASK = auto()


class Cursor(QueueModel):
    """When a schedule is next due, and what came of its ticks."""

    stored: ClassVar[bool] = False  # by a call or on the dashboard, rather than declared on its task

    next_at = InstantField()
    last_at = InstantField(null=True)
    last_job_id = models.BigIntegerField(null=True)
    hand_job_id = models.BigIntegerField(null=True, help_text="The last job that was run by hand.")
    skips = models.BigIntegerField(null=True, help_text="Ticks dropped because the last job was unfinished.")
    skipped_at = InstantField(null=True, help_text="The last of those.")
    refused = models.CharField(max_length=12, null=True, help_text="Why its last tick made no job.")
    refused_at = InstantField(null=True, help_text="Since when every tick has been refused.")
    error = models.TextField(null=True)

    class Meta:
        abstract = True
        base_manager_name = "objects"

    @property
    def job_ids(self) -> list[int]:
        """The jobs that ``overlap="skip"`` waits for, the older first."""
        return sorted({self.last_job_id or 0, self.hand_job_id or 0} - {0})

    @property
    def newest_job_id(self) -> int:
        return max(self.job_ids, default=0)


class Declared(Cursor):
    """The schedule of a task, which goes by the task's name."""

    task = NameField(max_length=255, primary_key=True)
    undeclared_at = InstantField(null=True, help_text="Since when workers have run without its task.")

    class Meta:
        abstract = True
        base_manager_name = "objects"

    def __str__(self) -> str:
        return self.name

    @property
    def name(self) -> str:
        return str(self.task)


class Schedule(Declared):
    """Of a task that is declared with ``cron``."""

    cron = models.CharField(max_length=255)
    timezone = models.CharField(max_length=64)

    class Meta:
        default_permissions = ()

    @property
    def timing(self) -> Timing:
        return Cron(self.cron, self.timezone)


class IntervalSchedule(Declared):
    """Of a task that is declared with ``every``."""

    every = models.FloatField(help_text="Seconds.")

    class Meta:
        default_permissions = ()

    @property
    def timing(self) -> Timing:
        return Every(self.every)


class StoredSchedule(Cursor):
    """A schedule that `queueops.schedule` or the dashboard has stored. Change it only through those.

    Attributes:
        name (str): As it was given.
        task (str): The name of the task that it enqueues.
        cron (str | None): Its expression.
        timezone (str | None): In which that is read.
        every (float | None): Its interval in seconds, if it has no `cron`.
        next_at (datetime): When its next tick is due.
        last_job_id (int | None): The last job that it made.
    """

    stored = True

    name = NameField(max_length=255, unique=True)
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

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(name="queueops_stored_due", fields=["next_at", "task"]),
            models.Index(name="queueops_stored_task", fields=["task", "name"]),
            models.Index(name="queueops_stored_refused", fields=["refused_at"]),
        ]

    def __str__(self) -> str:
        return str(self.name)

    @property
    def timing(self) -> Timing:
        return Every(self.every) if self.every else Cron(self.cron or "", self.timezone or "")


class SchedulePause(QueueModel):
    """A paused schedule. It has its own row because a deploy can remove a declared schedule and bring it back."""

    stored = models.BooleanField()
    name = NameField(max_length=255)
    reason = models.TextField()
    actor = models.CharField(max_length=255)
    at = InstantField()

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(name="queueops_schedule_paused_once", fields=["name", "stored"])]

    def __str__(self) -> str:
        return str(self.name)


DeclaredSchedule = Schedule | IntervalSchedule
AnySchedule = Schedule | IntervalSchedule | StoredSchedule

DECLARED: tuple[type[DeclaredSchedule], ...] = (Schedule, IntervalSchedule)
TABLES: tuple[type[AnySchedule], ...] = (*DECLARED, StoredSchedule)
