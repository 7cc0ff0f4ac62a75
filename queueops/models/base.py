"""What all our models share: they are read from the queue's database, and their times work as datetimes."""

from typing import Any, ClassVar, Self, TypeVar

from django.apps import apps
from django.db import models, router

from queueops.instants.query import InstantQuery

M = TypeVar("M", bound=models.Model)


def queue_alias() -> str:
    return router.db_for_write(apps.get_registered_model("queueops", "job"))


class QueueQuerySet(models.QuerySet[M]):
    _db: str | None

    def __init__(self, model: Any = None, query: Any = None, using: str | None = None, hints: Any = None) -> None:
        super().__init__(model, query or InstantQuery(model), using, hints)

    @property
    def db(self) -> str:
        """Never a router's choice for reading: a replica lags, and a job changes by the millisecond."""
        return self._db or queue_alias()


class QueueManager(models.Manager[M]):
    _queryset_class = QueueQuerySet


class QueueModel(models.Model):
    objects: ClassVar[models.Manager[Self]] = QueueManager()

    class Meta:
        abstract = True
        # For refresh_from_db() and foreign keys. Models get it from here although their Meta does not inherit, which
        # keeps it out of the migrations.
        base_manager_name = "objects"
