"""The messages of mail jobs. A payload could not hold them: it is small, travels with every claim, and is shown."""

from django.db import models

from queueops.models.base import QueueModel
from queueops.models.columns import job_link


class MailChunk(QueueModel):
    """A piece of a packed message. No page reads it."""

    job = job_link("+", db_index=False)
    position = models.IntegerField()
    data = models.BinaryField()

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(name="queueops_mailchunk_once", fields=["job", "position"])]

    def __str__(self) -> str:
        return f"chunk {self.position} of job {self.job_id}"
