"""Keep count of a group whose jobs come one by one: its batch, and how many results it waits for."""

from collections import Counter
from collections.abc import Collection, Sequence

from django.db.models import F

from queueops.fields import from_micros
from queueops.models import Batch, JobGroup, StoredMemo
from queueops.rules.requests import Request
from queueops.rules.workflows import THEN
from queueops.store import db
from queueops.store.vendors.base import Vendor

ARRIVAL = "arrival "  # begins the part of a memo that is one of a group's results


def lock(tx: Vendor, names: Collection[str]) -> dict[str, JobGroup]:
    """The groups by name, made if need be. One statement inserts or locks, so that callers who race take turns."""
    takes_target = tx.connection.features.supports_update_conflicts_with_target
    db.rows(JobGroup).bulk_create(
        [JobGroup(name=name, at=tx.now) for name in sorted(names)],
        update_conflicts=True,
        update_fields=["at"],
        unique_fields=["name"] if takes_target else None,
    )
    return {group.name: group for group in db.rows(JobGroup).select_for_update().filter(name__in=names)}


def batches_for(tx: Vendor, requests: Sequence[Request]) -> list[int | None]:
    """For each request, the batch of its group, which already counts it."""
    wanted = [request.foreign.group if request.foreign else None for request in requests]
    counts = Counter(filter(None, wanted))
    if not counts:
        return [None] * len(requests)
    groups = lock(tx, [alias.name for alias in counts])
    for alias, count in counts.items():
        _grow_batch(tx, groups[alias.name], f"{alias.kind} {alias.name}"[:255], count)
    return [groups[alias.name].batch_id if alias else None for alias in wanted]


def _grow_batch(tx: Vendor, group: JobGroup, name: str, count: int) -> None:
    # Its earlier members may all have ended by now, or even have been pruned.
    if db.rows(Batch).filter(id=group.batch_id or 0).update(total=F("total") + count, ended_at=None):
        return
    batch = db.rows(Batch).create(
        name=name, total=count, allow_failures=False, created_at=from_micros(tx.now), step=THEN
    )
    group.batch_id = batch.pk
    tx.update(JobGroup, {group.pk: {"batch_id": batch.pk}})


@db.write
def set_size(tx: Vendor, name: str, size: int) -> None:
    """Say how many results the group waits for. That must come before the last of its jobs is sent."""
    tx.update(JobGroup, {lock(tx, [name])[name].pk: {"size": size}})


@db.write
def wait_for_one_more(tx: Vendor, name: str) -> None:
    group = lock(tx, [name])[name]
    tx.update(JobGroup, {group.pk: {"added": group.added + 1}})


def close(tx: Vendor, names: Collection[str]) -> None:
    """Drop the results of groups that have been acted on, so that their names could be used again."""
    if names:
        db.rows(JobGroup).filter(name__in=names).update(size=None, added=0, arrived=0, closer_id=None)
        db.rows(StoredMemo).filter(name__in=names, part__startswith=ARRIVAL).delete()
