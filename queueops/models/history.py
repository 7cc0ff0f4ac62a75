"""What happened to a job: its events, steps and logs, and the causes of its failures."""

from django.db import models
from django.db.models import Q

from queueops.fields import InstantField, NameField, PartialIndex
from queueops.models.base import QueueModel
from queueops.models.columns import choices_of, job_link
from queueops.rules.states import Kind


class Event(QueueModel):
    """One thing that happened to a job. The events of one attempt share its token."""

    job = job_link("events")
    at = InstantField()
    kind = models.CharField(max_length=16, choices=choices_of(Kind))
    state = models.CharField(max_length=11, db_default="", help_text="The job's new state, if it changed.")
    reason = models.CharField(max_length=12, db_default="")
    actor = models.CharField(max_length=255, db_default="", help_text="A worker's id, or a person.")
    token = models.BigIntegerField(null=True)
    attempt = models.IntegerField(null=True)
    step = models.CharField(max_length=100, db_default="")
    note = models.TextField(db_default="")
    detail = models.TextField(db_default="", help_text="A traceback, or the JSON result that came too late.")
    exception = models.CharField(max_length=255, null=True, help_text="The dotted path of what the handler raised.")
    raised_json = models.TextField(null=True, help_text="Of a final failure: the error's class and message.")
    happened = models.BooleanField(
        null=True, help_text="Of a late outcome: whether the work was done. NULL: it does not say."
    )

    class Meta:
        default_permissions = ("view",)
        ordering = ["id"]

    def __str__(self) -> str:
        return f"job {self.job_id} {self.kind}"


class Step(QueueModel):
    """A named call of a handler. Without a ``kind`` it is a side effect of ``context.once``, open until it finishes."""

    job = job_link("steps")
    name = NameField(max_length=100)
    token = models.BigIntegerField()
    worker = NameField(max_length=100)  # Empty for a `then`, and for a sent value that no attempt has received yet.
    started_at = InstantField()
    finished_at = InstantField(null=True)
    result_json = models.TextField(null=True, help_text="NULL on a finished step: its result could not be stored.")
    owner_left = models.BooleanField(default=False, help_text="Its handler is known to have ended.")
    has_check = models.BooleanField(null=True, help_text="While it is open, a later attempt can check it.")
    kind = models.CharField(max_length=10, null=True, help_text="The call that made it. NULL: once.")
    until = InstantField(null=True, help_text="When a receive times out, or a suspend ends.")
    batch_id = models.BigIntegerField(null=True, help_text="The batch that it waits for.")
    failure = models.CharField(max_length=10, null=True, help_text="raised or uncaught. NULL: the call returns.")
    call_json = models.TextField(
        null=True, help_text="Where its handler called it, and for which child. NULL: nothing special."
    )
    cursor_json = models.TextField(null=True, help_text="How far an iterate has come.")
    paused_at = InstantField(null=True, help_text="Since when this iterate is to start no further chunk.")

    class Meta:
        default_permissions = ()
        ordering = ["id"]
        constraints = [models.UniqueConstraint(name="queueops_step_once", fields=["job", "name"])]
        indexes = [PartialIndex(name="queueops_step_paused", fields=["paused_at"], only=Q(paused_at__isnull=False))]

    def __str__(self) -> str:
        return str(self.name)


class Log(QueueModel):
    """What one attempt logged."""

    job = job_link("logs")
    token = models.BigIntegerField()
    text = models.TextField()

    class Meta:
        default_permissions = ()
        ordering = ["id"]
        constraints = [models.UniqueConstraint(name="queueops_log_once", fields=["job", "token"])]

    def __str__(self) -> str:
        return self.text


class Cause(QueueModel):
    """What some failures have in common. Those of one task, exception and place are shown as one group."""

    fingerprint = models.CharField(max_length=16, primary_key=True)
    task = NameField(max_length=255)
    exception = models.CharField(max_length=255, help_text="Its type or, where nothing was raised, the reason.")
    place = models.CharField(max_length=255)
    message = models.CharField(max_length=255)
    first_seen = InstantField(db_index=True)

    class Meta:
        default_permissions = ()
        indexes = [models.Index(name="queueops_cause_task", fields=["task", "exception"])]

    def __str__(self) -> str:
        return f"{self.exception} in {self.task}"
