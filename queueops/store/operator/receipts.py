"""Carry a form out once, however often it is sent."""

from collections.abc import Callable
from typing import Any

from django.db import IntegrityError, transaction

from queueops.fields import SECOND
from queueops.models import Receipt
from queueops.store import db
from queueops.store.vendors.base import Vendor

KEEP = 7 * 86400  # seconds
AT_ONCE = 500


@db.write
def once(tx: Vendor, key: str, act: Callable[[], Any]) -> tuple[Any, bool]:
    """Call ``act`` once for each key. Returns what it returned the first time, as JSON, and whether this is a repeat.

    If ``act`` raises, neither its changes nor a receipt are left, so the form can be sent again.
    """
    receipt = db.rows(Receipt).filter(key=key)
    try:
        # The receipt comes first, so that a second copy of the form waits here until the first has committed.
        with transaction.atomic(tx.connection.alias):
            db.rows(Receipt).create(key=key, at=tx.now)
    except IntegrityError:
        return receipt.select_for_update().get().answer, True
    answer = act()
    receipt.update(answer=answer)
    return answer, False


def prune() -> int:
    """Delete some of the old receipts, and say how many that was."""
    old = db.rows(Receipt).filter(at__lt=db.vendor().now - KEEP * SECOND)
    keys = list(old.values_list("key", flat=True)[:AT_ONCE])
    return _delete(keys) if keys else 0


@db.write
def _delete(tx: Vendor, keys: list[str]) -> int:
    deleted, _ = db.rows(Receipt).filter(key__in=keys).delete()
    return deleted
