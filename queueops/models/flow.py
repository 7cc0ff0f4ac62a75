"""What flow control keeps beside the jobs. A job that uses none of it has no row here."""

from django.db import models

from queueops.fields import InstantField, NameField
from queueops.models.base import QueueModel


class Place(QueueModel):
    """An unfinished job's place in its line. The first by ``position`` is the line's head."""

    STARTED = 0

    id = models.BigIntegerField(primary_key=True, help_text="The job's.")
    line = NameField(max_length=255)
    position = models.BigIntegerField(help_text="The job's id, or 0 once it has started.")
    idle_until = InstantField(
        null=True, help_text="When the job was last scheduled for; the year 9000 while it needs a person."
    )

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(name="queueops_line", fields=["line", "position", "id"]),
            models.Index(name="queueops_idle", fields=["idle_until"]),
        ]

    def __str__(self) -> str:
        return f"job {self.id} in {self.line}"


class RateUse(QueueModel):
    """The jobs of one rate that one claim started. The running totals let two rows say how many a window holds."""

    hold = NameField(max_length=255)
    at = InstantField()
    total_before = models.BigIntegerField()
    total_after = models.BigIntegerField()
    until = InstantField(help_text="When it leaves the rate's window.")

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(name="queueops_rate_window", fields=["hold", "at"]),
            models.Index(name="queueops_rate_until", fields=["until"]),
        ]

    def __str__(self) -> str:
        return f"{self.total_after - self.total_before} of {self.hold}"


class Recheck(QueueModel):
    """A reminder to look whether the jobs that a gate holds under one key can go on."""

    gate = NameField(max_length=10)
    subject = NameField(max_length=255, help_text="A line, or the key under which jobs are held.")
    at = InstantField()

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(name="queueops_recheck_at", fields=["at"]),
            models.Index(name="queueops_recheck_subject", fields=["subject"]),
        ]

    def __str__(self) -> str:
        return f"{self.gate} {self.subject}"


class UniqueValue(QueueModel):
    """The job into which enqueues of one value are merged. Whoever has this row locked keeps that job from starting."""

    digest = NameField(max_length=64, primary_key=True)
    job_id = models.BigIntegerField(null=True, help_text="NULL only inside the transaction that adds the row.")

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.digest)


class Deadline(QueueModel):
    """When a waiting job expires. An index on the jobs themselves would hold every job on MySQL."""

    id = models.BigIntegerField(primary_key=True, help_text="The job's.")
    at = InstantField()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(name="queueops_deadline_at", fields=["at"])]

    def __str__(self) -> str:
        return f"job {self.id}"
