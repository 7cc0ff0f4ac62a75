"""Count the tries at our own login pages."""

from queueops.fields import SECOND, to_micros
from queueops.models import LoginTry
from queueops.store import db
from queueops.store.vendors.base import Vendor

WINDOW = 15 * 60  # seconds for which a wrong password counts
_LOCK = 1_000_020  # a row of the lock table


@db.write
def take_try(tx: Vendor, limits: dict[str, int]) -> float:
    """Count a try against each of these keys. If one is at its limit, count nothing and return the seconds to wait.

    The try is counted before its password is checked, so that many at once cannot all slip through.
    """
    tx.lock([_LOCK])
    db.rows(LoginTry).filter(at__lte=tx.now - WINDOW * SECOND).delete()
    for key, limit in limits.items():
        times = list(db.rows(LoginTry).filter(key=key).order_by("at").values_list("at", flat=True))
        if len(times) >= limit:
            # The key is below its limit again once this try has left the window.
            age = (tx.now - to_micros(times[-limit])) / SECOND
            return max(WINDOW - age, 1)
    db.rows(LoginTry).bulk_create(LoginTry(key=key, at=tx.now) for key in limits)
    return 0


@db.write
def succeeded(tx: Vendor, own_key: str, shared_key: str) -> None:
    """Forget the wrong passwords of this account, and take the last try back from what it shares with others."""
    db.rows(LoginTry).filter(key=own_key).delete()
    last = db.rows(LoginTry).filter(key=shared_key).order_by("-id").values_list("id", flat=True).first()
    db.rows(LoginTry).filter(id=last or 0).delete()
