"""What operators have asked for: bulk actions, the forms that have been carried out, and tries to log in."""

from enum import StrEnum, auto

from django.db import models

from queueops.fields import InstantField, NameField
from queueops.models.base import QueueModel


class Receipt(QueueModel):
    """A form has been carried out. It commits with what the form did."""

    key = NameField(max_length=64, primary_key=True, help_text="A digest of the form, as it was sent.")
    at = InstantField()
    answer = models.JSONField(null=True)

    class Meta:
        default_permissions = ()
        indexes = [models.Index(name="queueops_receipt_at", fields=["at"])]

    def __str__(self) -> str:
        return str(self.key)


class BulkStatus(StrEnum):
    RUNNING = auto()  # Any worker or web process carries it on.
    IN_COMMAND = auto()  # Only the command that began it does, so that the command can list every job.
    STOPPED = auto()
    FINISHED = auto()
    ABANDONED = auto()  # The database was restored from a backup, so nobody knows how far it had come.


class BulkAction(QueueModel):
    """One action on many jobs. Its counts commit with each part. Like its line of audit, it is never pruned."""

    key = NameField(max_length=64, unique=True, help_text="Of the confirmation, which begins one action at most.")
    audit_id = models.BigIntegerField(unique=True)
    at = InstantField()
    actor = models.CharField(max_length=255)
    note = models.TextField()
    action = models.CharField(max_length=32)
    discards = models.BooleanField(help_text="It cancels dead or quarantined jobs.")
    quarantined = models.BooleanField(help_text="It may touch quarantined jobs.")
    described = models.JSONField(help_text="[name, value] of each filter that chose the jobs.")
    came_from = models.TextField(help_text="The path of the list on which they were chosen.")
    counted_at = InstantField(help_text="A job that has changed since is left alone.")
    total = models.IntegerField()
    minutes = models.IntegerField(help_text="Over which the jobs' due times are spread.")
    spread_over = models.IntegerField(help_text="How many jobs were left when it last began or resumed.")
    last_due = InstantField(null=True, help_text="Of the last job that its spread has scheduled.")
    trial = models.IntegerField(null=True, help_text="It stops once it has changed this many.")
    status = models.CharField(max_length=16)
    changed = models.IntegerField(default=0)
    asked_to_stop = models.IntegerField(default=0, help_text="Of those changed, the ones that were running.")
    others = models.JSONField(null=True, help_text="[count, whether that is all] of the jobs that changed with them.")
    advanced_at = InstantField(help_text="Of its latest batch.")
    examples = models.JSONField(default=list, help_text="The ids of the first jobs that it changed.")
    skipped = models.JSONField(default=dict, help_text="For each reason, the count and the first ids.")
    history = models.JSONField(default=list, help_text="Each stop and resumption: at, what, actor and note.")

    class Meta:
        default_permissions = ()
        indexes = [models.Index(name="queueops_bulk_status", fields=["status"])]

    def __str__(self) -> str:
        return f"{self.action} of {self.total} jobs"

    @property
    def skipped_count(self) -> int:
        return sum(each["count"] for each in self.skipped.values())

    @property
    def handled(self) -> int:
        return self.changed + self.skipped_count

    @property
    def left(self) -> int:
        return self.total - self.handled

    @property
    def under_way(self) -> bool:
        return self.status in (BulkStatus.RUNNING, BulkStatus.IN_COMMAND)


class BulkPart(QueueModel):
    """One part of a bulk action: some of the jobs that it has yet to come to."""

    bulk_id = models.BigIntegerField()
    job_ids = models.JSONField()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(name="queueops_batch_order", fields=["bulk_id", "id"])]

    def __str__(self) -> str:
        return f"{len(self.job_ids)} jobs of bulk action {self.bulk_id}"


class LoginTry(QueueModel):
    """A recent wrong password at one of our own login pages."""

    key = NameField(max_length=64, help_text="A keyed digest of where it came from, with or without the account.")
    at = InstantField()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(name="queueops_login_key", fields=["key"])]

    def __str__(self) -> str:
        return f"a try at {self.at}"
