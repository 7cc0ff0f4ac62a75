"""What is kept beside the jobs of another library. ``rules/foreign.py`` explains the words."""

from django.db import models

from queueops.fields import InstantField, NameField
from queueops.models.base import QueueModel
from queueops.models.columns import job_link


class JobAlias(QueueModel):
    """A name by which another library knows a job."""

    job = job_link("aliases", db_index=False)
    kind = NameField(max_length=20)
    name = NameField(max_length=255)

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(name="queueops_alias_name", fields=["name"]),
            models.Index(name="queueops_alias_job", fields=["job"]),
        ]

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class StoredMemo(QueueModel):
    """A text that another library keeps beside the jobs, such as a result."""

    name = NameField(max_length=255)
    part = NameField(max_length=255)
    text = models.TextField()
    job_id = models.BigIntegerField(null=True, help_text="The job whose ending it tells of.")
    at = InstantField()

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(name="queueops_memo_once", fields=["name", "part"])]
        indexes = [
            models.Index(name="queueops_memo_job", fields=["job_id"]),
            models.Index(name="queueops_memo_age", fields=["at"]),
        ]

    def __str__(self) -> str:
        return f"{self.name} {self.part}".strip()


class JobGroup(QueueModel):
    """Jobs that another library sends one by one, and whose results something may wait for."""

    name = NameField(max_length=255, unique=True)
    at = InstantField()
    batch_id = models.BigIntegerField(null=True)
    size = models.IntegerField(null=True, help_text="How many results it waits for. NULL: that is not known yet.")
    added = models.IntegerField(default=0, help_text="Further results, which its members have announced.")
    arrived = models.IntegerField(default=0)
    closer_id = models.BigIntegerField(null=True, help_text="The job that is to act on the results.")

    class Meta:
        default_permissions = ()
        indexes = [models.Index(name="queueops_group_age", fields=["at"])]

    def __str__(self) -> str:
        return str(self.name)
