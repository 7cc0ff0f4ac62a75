"""What the registered workers declare: their tasks, and each task's options."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from django.db.models import QuerySet

from queueops.models import Worker
from queueops.store import db

Tasks = Mapping[str, Mapping[str, Any]]  # each task's options, by its name

_MOST_REMEMBERED = 32
_by_digest: dict[str, Tasks] = {}  # a digest always stands for the same tasks, so they are read once


class Declaration(NamedTuple):
    worker: Worker
    tasks: Tasks


def registrations() -> QuerySet[Worker]:
    """The workers' rows without ``declares``, which is large in a large project."""
    return db.rows(Worker).defer("declares")


def of(workers: Iterable[Worker]) -> list[Declaration]:
    return [Declaration(worker, _tasks(worker.declares_digest)) for worker in workers]


def of_live_workers() -> list[Declaration]:
    """The declarations of the workers whose heartbeat has not expired, the latest to start first."""
    return of(registrations().filter(expires_at__gt=db.Clock()).order_by("-started_at"))


def _tasks(digest: str) -> Tasks:
    tasks = _by_digest.get(digest)
    if tasks is None:
        tasks = db.rows(Worker).filter(declares_digest=digest).values_list("declares", flat=True).first()
    if tasks is None:  # The last such worker has just gone.
        return {}
    if len(_by_digest) >= _MOST_REMEMBERED:
        _by_digest.clear()
    _by_digest[digest] = tasks
    return tasks
