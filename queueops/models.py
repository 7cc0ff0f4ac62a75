"""What is stored. Read these freely; only ``queueops.store`` writes them."""

import json
from datetime import datetime
from enum import StrEnum
from typing import Any

from django.db import models
from django.db.models import F, Q

from queueops.fields import InstantField, NameField, PartialIndex
from queueops.rules.options import Limit, Policy
from queueops.rules.states import FINISHED, STOPPED, Kind, Reason, State


def _choices(words: type[StrEnum]) -> list[tuple[str, str]]:
    return [(word.value, word.replace("_", " ")) for word in words]


def _job_link(related_name: str) -> Any:
    # No database constraint: checking one would lock the job's row for every event. Pruning deletes both sides.
    return models.ForeignKey("Job", models.DO_NOTHING, db_constraint=False, related_name=related_name)


def _check(name: str, condition: Q) -> models.CheckConstraint:
    return models.CheckConstraint(name=f"queueops_job_{name}", condition=condition)


def context_key(key: str | None, nonce: int, job_id: int) -> str:
    """``context.key``: the key that was given, or else a random one that never changes."""
    return key or f"{nonce:016x}-{job_id}"


class Job(models.Model):
    # The request
    task = NameField(max_length=255)
    queue = NameField(max_length=100)
    priority = models.SmallIntegerField()
    payload = models.TextField(help_text="[args, kwargs] as ASCII JSON.")
    key = NameField(max_length=255, null=True)
    nonce = models.BigIntegerField(help_text="Random. With the id, it stands in for a key that was not given.")
    backend = models.CharField(max_length=100, null=True, help_text="The django.tasks backend that enqueued it.")
    enqueued_at = InstantField()

    # The policy
    max_attempts = models.IntegerField()
    provisional = models.BooleanField(help_text="The task was unknown at enqueue, so max_attempts is a default.")
    on_crash = models.CharField(max_length=10)
    backoff_base = models.FloatField()
    backoff_max = models.FloatField()
    timeout = models.FloatField(null=True)
    limit_key = NameField(max_length=255, null=True)
    limit_size = models.IntegerField(null=True)

    # Where it is
    state = NameField(max_length=11, choices=_choices(State))
    reason = models.CharField(max_length=12, choices=_choices(Reason), db_default="")
    run_after = InstantField()
    changed_at = InstantField(help_text="When the state last changed.")
    attempts = models.IntegerField(db_default=0)
    crashes = models.IntegerField(db_default=0, help_text="In a row.")
    cancel_requested = models.BooleanField(db_default=False)

    # The current or last attempt
    worker = NameField(max_length=100, db_default="")
    token = models.BigIntegerField(null=True)
    lease_expires_at = InstantField(null=True)
    started_at = InstantField(null=True)
    progress = models.JSONField(null=True, help_text="An object with done, total and note.")
    result_json = models.TextField(null=True)
    error = models.TextField(db_default="")
    cause = models.CharField(max_length=16, null=True, help_text="The fingerprint of its last failure's Cause.")

    class Meta:
        default_permissions = ("add", "view")
        permissions = [("operate_job", "Can requeue, cancel and resolve jobs, and control queues and workers")]
        # Each index that holds a job costs throughput at every transition, hence so few, and mostly partial.
        indexes = [
            PartialIndex(
                name="queueops_ready", fields=["queue", "-priority", "run_after", "id"], only=Q(state="ready")
            ),
            PartialIndex(name="queueops_scheduled", fields=["run_after"], only=Q(state="scheduled")),
            PartialIndex(
                name="queueops_limited",
                fields=["state", "limit_key", "queue", "-priority", "run_after", "id"],
                only=Q(limit_key__isnull=False),
            ),
            PartialIndex(
                name="queueops_failing", fields=["state", "cause", "changed_at", "id"], only=Q(cause__isnull=False)
            ),
            models.Index(name="queueops_recent", fields=["state", "changed_at", "id"]),
            models.Index(name="queueops_census", fields=["state", "queue", "task", "changed_at", "id"]),
        ]
        constraints = [
            _check("state", Q(state__in=[state.value for state in State])),
            _check(
                "leased_when_running",
                Q(state="running", token__isnull=False, lease_expires_at__isnull=False) & ~Q(worker="")
                | ~Q(state="running") & Q(token__isnull=True, lease_expires_at__isnull=True),
            ),
            _check("attempts", Q(attempts__gte=0, max_attempts__gte=1, attempts__lte=F("max_attempts"))),
            _check("priority", Q(priority__range=(-100, 100))),
            _check("blocked_by_a_limit", ~Q(state="blocked") | Q(limit_key__isnull=False)),
            _check("stopped_for_a_reason", ~Q(state__in=[state.value for state in STOPPED]) | ~Q(reason="")),
        ]

    def __str__(self) -> str:
        return f"{self.task} #{self.pk}"

    @property
    def args(self) -> list[Any]:
        return list(json.loads(self.payload)[0])

    @property
    def kwargs(self) -> dict[str, Any]:
        return dict(json.loads(self.payload)[1])

    @property
    def result(self) -> Any:
        return None if self.result_json is None else json.loads(self.result_json)

    @property
    def policy(self) -> Policy:
        return Policy(self.on_crash, self.backoff_base, self.backoff_max, self.timeout)

    @property
    def limit(self) -> Limit | None:
        return Limit(self.limit_key, self.limit_size or 1) if self.limit_key else None

    @property
    def finished_at(self) -> datetime | None:
        return self.changed_at if self.state in FINISHED + STOPPED else None


class Event(models.Model):
    """One thing that happened to a job. The events of one attempt share its token."""

    job = _job_link("events")
    at = InstantField()
    kind = models.CharField(max_length=16, choices=_choices(Kind))
    state = models.CharField(max_length=11, db_default="", help_text="The job's new state, if it changed.")
    reason = models.CharField(max_length=12, db_default="")
    actor = models.CharField(max_length=255, db_default="", help_text="A worker's id, or a person.")
    token = models.BigIntegerField(null=True)
    attempt = models.IntegerField(null=True)
    step = models.CharField(max_length=100, db_default="")
    note = models.TextField(db_default="")
    detail = models.TextField(db_default="", help_text="A traceback, or the JSON result that came too late.")

    class Meta:
        default_permissions = ("view",)
        ordering = ["id"]

    def __str__(self) -> str:
        return f"job {self.job_id} {self.kind}"


class Key(models.Model):
    """An idempotency key. It has a table of its own so that reading it under a lock never blocks a heartbeat."""

    digest = models.CharField(max_length=64, primary_key=True)
    job = _job_link("+")
    task = NameField(max_length=255)
    payload_digest = models.CharField(max_length=64)
    max_attempts = models.IntegerField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.digest


class Step(models.Model):
    """A side effect guarded by ``context.once``. It is open until it has finished."""

    job = _job_link("steps")
    name = NameField(max_length=100)
    token = models.BigIntegerField()
    worker = NameField(max_length=100)
    started_at = InstantField()
    finished_at = InstantField(null=True)
    result_json = models.TextField(null=True, help_text="NULL on a finished step: its result could not be stored.")
    owner_left = models.BooleanField(default=False, help_text="Its handler is known to have ended.")

    class Meta:
        default_permissions = ()
        ordering = ["id"]
        constraints = [models.UniqueConstraint(name="queueops_step_once", fields=["job", "name"])]

    def __str__(self) -> str:
        return str(self.name)


class Log(models.Model):
    """What one attempt logged."""

    job = _job_link("logs")
    token = models.BigIntegerField()
    text = models.TextField()

    class Meta:
        default_permissions = ()
        ordering = ["id"]
        constraints = [models.UniqueConstraint(name="queueops_log_once", fields=["job", "token"])]

    def __str__(self) -> str:
        return self.text


class Cause(models.Model):
    """What a group of failures has in common."""

    fingerprint = models.CharField(max_length=16, primary_key=True)
    task = NameField(max_length=255)
    exception = models.CharField(max_length=255, help_text="Its type or, where nothing was raised, the reason.")
    place = models.CharField(max_length=255)
    message = models.CharField(max_length=255)
    first_seen = InstantField(db_index=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.exception} in {self.task}"


class Worker(models.Model):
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

    class Meta:
        default_permissions = ("view",)

    def __str__(self) -> str:
        return str(self.id)

    def serves(self, queue: str) -> bool:
        return not self.queues or queue in self.queues


class Pause(models.Model):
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


class Schedule(models.Model):
    """The cursor of a recurring task."""

    task = NameField(max_length=255, primary_key=True)
    cron = models.CharField(max_length=255)
    timezone = models.CharField(max_length=64)
    next_at = InstantField()
    last_at = InstantField(null=True)
    last_job_id = models.BigIntegerField(null=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.task)


class Rollup(models.Model):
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


class Audit(models.Model):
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


class Lock(models.Model):
    """A row that exists only to be locked until the end of a transaction."""

    id = models.IntegerField(primary_key=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"lock {self.id}"
