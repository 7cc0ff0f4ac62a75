"""Delete aliases with their jobs, and memos and groups once no job has their name as an alias."""

from collections.abc import Collection, Iterator
from typing import Any

from django.db.models import Exists, OuterRef

from queueops.models import Job, JobAlias, JobGroup, StoredMemo
from queueops.rules.foreign import ERASED
from queueops.store import db
from queueops.store.vendors.base import Vendor

_AT_ONCE = 500
_NAMED: tuple[type[Any], ...] = (StoredMemo, JobGroup)
_IS_UNUSED = ~Exists(JobAlias.objects.filter(name=OuterRef("name")))


def delete_with(tx: Vendor, job_ids: Collection[int]) -> None:
    aliases = tx.fetch(f"SELECT id, name FROM queueops_jobalias WHERE job_id {tx.IN_IDS}", [tx.ids(job_ids)])
    if not aliases:
        return
    tx.delete(JobAlias, [alias_id for alias_id, _ in aliases])
    names = {name for _, name in aliases}
    for model in _NAMED:
        unused = db.rows(model).filter(_IS_UNUSED, name__in=names)
        tx.delete(model, list(unused.values_list("id", flat=True)))


def erase_memos_of(job_ids: Collection[int]) -> None:
    """For jobs that are deleted on request. What they have said may also be kept under the names of others."""
    memos = db.rows(StoredMemo).filter(job_id__in=job_ids)
    memos.exclude(part="").delete()
    memos.update(text=ERASED, job_id=None)  # Whoever waits under such a name must not wait for ever.


def prune(since: int, cutoff: int) -> Iterator[None]:
    """Delete what was written in that time under a name that no job has. Yields after each short step."""
    for model in _NAMED:
        old = db.rows(model).filter(_IS_UNUSED, at__gte=since, at__lte=cutoff)
        if model is StoredMemo:  # A failure stays for as long as its dead letter does.
            old = old.filter(~Exists(db.rows(Job).filter(id=OuterRef("job_id"))))
        while ids := list(old.values_list("id", flat=True)[:_AT_ONCE]):
            _delete(model, ids, cutoff)
            yield None


@db.write
def _delete(tx: Vendor, model: type[Any], ids: list[int], cutoff: int) -> None:
    db.rows(model).filter(id__in=ids, at__lte=cutoff).delete()  # It may just have been written again.
