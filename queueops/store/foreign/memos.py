"""Store the texts that another library keeps beside its jobs."""

from collections.abc import Sequence

from queueops.models import StoredMemo
from queueops.rules.foreign import LARGEST_TEXT, Memo, MemoKey
from queueops.store import db
from queueops.store.vendors.base import Vendor

_AT_ONCE = 100


def put(tx: Vendor, memos: Sequence[Memo]) -> None:
    """Add the memos, or replace those with the same key. Of two here with one key, the later counts."""
    latest = {memo.key: memo for memo in memos}
    if not latest:
        return
    rows = [
        StoredMemo(name=memo.key.name, part=memo.key.part, text=memo.text, job_id=memo.job_id, at=tx.now)
        for memo in latest.values()
    ]
    longest = max(len(row.text) for row in rows)
    takes_target = tx.connection.features.supports_update_conflicts_with_target
    db.rows(StoredMemo).bulk_create(
        rows,
        batch_size=_AT_ONCE if longest * _AT_ONCE < LARGEST_TEXT else 1,
        update_conflicts=True,
        update_fields=["text", "job_id", "at"],
        unique_fields=["name", "part"] if takes_target else None,
    )


@db.write
def delete(tx: Vendor, key: MemoKey) -> None:
    db.rows(StoredMemo).filter(name=key.name, part=key.part).delete()
