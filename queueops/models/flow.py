"""What flow control keeps beside the jobs. A job that uses none of it has no row here."""

from datetime import UTC, datetime

from django.db import models

from queueops.fields import InstantField, NameField, to_micros
from queueops.models.base import QueueModel


class Place(QueueModel):
    """An unfinished job's place in its line. The first by ``position`` is the line's head."""

    STARTED = 0
    INDEFINITELY = to_micros(datetime(9000, 1, 1, tzinfo=UTC))

    id = models.BigIntegerField(primary_key=True, help_text="The job's.")
    line = NameField(max_length=255)
    position = models.BigIntegerField(help_text="The job's id, or 0 once it has started.")
    idle_until = InstantField(null=True, help_text="When the job was last due to go on by itself, or INDEFINITELY.")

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

    rate_key = NameField(max_length=255)
    at = InstantField()
    total_before = models.BigIntegerField()
    total_after = models.BigIntegerField()
    until = InstantField(help_text="When it leaves the rate's window.")

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(name="queueops_rate_starts", fields=["rate_key", "at"]),
            models.Index(name="queueops_rate_until", fields=["until"]),
        ]

    def __str__(self) -> str:
        return f"{self.total_after - self.total_before} of {self.rate_key}"


class UniqueValue(QueueModel):
    """The job into which enqueues of one value are merged. Whoever has this row locked keeps that job from starting."""

    digest = NameField(max_length=64, primary_key=True)
    job_id = models.BigIntegerField(null=True, help_text="NULL only inside the transaction that adds the row.")

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.digest)
