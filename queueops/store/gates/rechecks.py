"""Reminders to look at a gate's subject again. A claim acts on those that are due.

Two transactions can each miss the other's change: one blocks a job while the other makes room for it. So the first
leaves a reminder, which nobody sees before the job. It only ever adds a row, and so waits for nobody.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from queueops.fields import SECOND
from queueops.models import Recheck
from queueops.store.vendors.base import Vendor

AT_ONCE = 200
WHILE_LOCKED = SECOND // 10  # how long to leave a job that another transaction holds


def add(tx: Vendor, gate: str, times: Mapping[str, int]) -> None:
    """``times`` says when to look at each subject."""
    if times:
        tx.add(Recheck, {"gate": [gate] * len(times), "subject": list(times), "at": list(times.values())})
        tx.recheck_at = min(*times.values(), tx.recheck_at or 2**63)


def add_now(tx: Vendor, gate: str, subjects: Iterable[str]) -> None:
    add(tx, gate, dict.fromkeys(subjects, tx.now))


def take_due(tx: Vendor) -> tuple[dict[str, set[str]], bool]:
    """Delete a batch of due reminders, with all others of the same subjects.

    Returns the subjects of each gate, and whether the batch was full.
    """
    sql = f"SELECT id, gate, subject FROM queueops_recheck WHERE {{}} {tx.SKIP_LOCKED}"
    due = tx.fetch(sql.format(f"at <= %s ORDER BY at LIMIT {AT_ONCE}"), [tx.now])
    found = defaultdict(set)
    ids = set()
    for row_id, gate, subject in (*due, *tx.fetch_among(sql.format("subject = %s"), {row[2] for row in due})):
        found[gate].add(subject)
        ids.add(row_id)
    tx.delete(Recheck, ids)
    return found, len(due) == AT_ONCE
