"""A batch of jobs, and how each of them counts in it."""

import copy
from typing import TYPE_CHECKING, Any, Self

from asgiref.sync import sync_to_async
from django.db import models

from queueops.fields import InstantField, NameField
from queueops.models import services
from queueops.models.base import QueueModel
from queueops.models.jobs import Job
from queueops.rules.workflows import THEN, BatchAction, Standing


class Batch(QueueModel):
    """Many jobs that count as one.

    Attributes:
        id (int): It counts up.
        name (str): As given to `queueops.batch`. That of a workflow's step is empty.
        total (int): How many members it has.
    """

    # The counts are read from the members each time, so that members which end together do not queue for this row.

    if TYPE_CHECKING:
        id: int

    name = models.CharField(max_length=255)
    total = models.IntegerField()
    allow_failures = models.BooleanField()
    created_at = InstantField()
    ended_at = InstantField(null=True, help_text="NULL again when a member is requeued.")
    waiter_id = models.BigIntegerField(null=True, help_text="The job that waits for it.")
    step = NameField(max_length=100, help_text="The step in which that job waits. Empty for a `then` job.")
    failed_when_let_go = models.IntegerField(null=True, help_text="NULL until the job that waits has been let go.")
    failed_and_pruned = models.IntegerField(default=0)

    # The last thing that was done to it as a whole.
    action = models.CharField(max_length=10, null=True, help_text="cancel or retry.")
    action_at = InstantField(null=True)
    action_actor = models.CharField(max_length=255, default="")
    action_note = models.TextField(default="")
    action_after = models.BigIntegerField(null=True, help_text="The last member that it has reached. NULL: all.")

    _as_let_go = False

    class Meta:
        verbose_name_plural = "batches"
        default_permissions = ()
        indexes = [
            models.Index(name="queueops_batch_ended", fields=["ended_at", "id"]),
            models.Index(name="queueops_batch_waiter", fields=["waiter_id"]),
        ]

    def __str__(self) -> str:
        return f"{self.name} #{self.pk}" if self.name else f"batch #{self.pk}"

    def as_let_go(self) -> Self:
        """The batch as the job that waited reads it, whatever has been requeued since."""
        fixed = copy.copy(self)
        fixed._as_let_go = self.failed_when_let_go is not None
        return fixed

    @property
    def pending(self) -> int:
        """How many members have not ended. A quarantined one counts here."""
        return 0 if self._as_let_go else self._members().filter(standing=Standing.PENDING).count()

    @property
    def failed(self) -> int:
        """How many members are dead or cancelled."""
        return (self.failed_when_let_go or 0) if self._as_let_go else self._count(Standing.FAILED)

    @property
    def completed(self) -> int:
        """How many members have completed."""
        return self.total - (self.failed if self._as_let_go else self._count(Standing.FAILED, Standing.PENDING))

    @property
    def jobs(self) -> models.QuerySet[Job]:
        """The members, in their order."""
        return Job.objects.filter(id__in=self._members().values("id")).order_by("id")

    @property
    def then(self) -> Job | None:
        """The job that runs when the batch has ended, if it has one."""
        return Job.objects.filter(id=self.waiter_id).first() if self.waiter_id and self.step == THEN else None

    def results(self) -> list[Any]:
        """The members' results in their order, with `None` for each that has not completed.

        For a very large batch, iterate over `jobs` instead.

        Raises:
            Job.DoesNotExist: A member has been pruned.
        """
        return services.results.of_members(self, self._as_let_go)

    async def aresults(self) -> list[Any]:
        """`results` for async code."""
        return await sync_to_async(self.results)()

    def cancel(self, *, actor: str = "", note: str = "") -> None:
        """Cancel the unfinished members, and theirs, except quarantined ones. A running one is asked to stop."""
        self._act(BatchAction.CANCEL, actor, note)

    def retry(self, *, actor: str = "", note: str = "", despite_amends: bool = False) -> None:
        """Requeue the dead members, and theirs, and the job that waits if it is dead because of them.

        If a workflow has gone on from their failure, that needs `despite_amends`.
        """
        self._act(BatchAction.RETRY, actor, note, despite_amends)

    def _act(self, action: BatchAction, actor: str, note: str, despite_amends: bool = False) -> None:
        services.batch_actions.act(self.pk, action, actor=actor, note=note, despite_amends=despite_amends)
        self.refresh_from_db()

    def _members(self) -> models.QuerySet["Member"]:
        return Member.objects.filter(batch_id=self.pk)

    def _count(self, *standings: Standing) -> int:
        """Together with the failed members that have been pruned."""
        pruned = Batch.objects.filter(pk=self.pk).values_list("failed_and_pruned", flat=True).first()
        return self._members().filter(standing__in=standings).count() + (pruned or 0)


class Member(QueueModel):
    """A job of a batch. An index on the jobs themselves would hold every job on MySQL."""

    id = models.BigIntegerField(primary_key=True, help_text="The job's.")
    batch_id = models.BigIntegerField()
    standing = NameField(max_length=9, help_text="pending, completed or failed.")
    failed_when_let_go = models.BooleanField(
        null=True, help_text="It has been requeued since the job that waited was told that it had failed."
    )

    class Meta:
        default_permissions = ()
        indexes = [models.Index(name="queueops_members", fields=["batch_id", "standing", "id"])]

    def __str__(self) -> str:
        return f"job {self.id} in batch {self.batch_id}"
