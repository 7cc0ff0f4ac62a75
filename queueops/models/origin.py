"""What tells the original database from one that was loaded from its dump."""

from django.db import models

from queueops.fields import SinglePrecisionField
from queueops.models.base import QueueModel


class Origin(QueueModel):
    """One row, on a database server. ``store.origin`` explains the columns."""

    id = models.IntegerField(primary_key=True)
    place = models.BigIntegerField(null=True)
    canary = SinglePrecisionField(default=0)

    class Meta:
        # A dump is loaded in the order of its tables' names, and this one must be there before the jobs are.
        db_table = "queueops_dump_guard"
        default_permissions = ()

    def __str__(self) -> str:
        return "origin"
