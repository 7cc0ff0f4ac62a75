"""Store the causes of failures: a row for each kind of message."""

from collections.abc import Iterable
from dataclasses import asdict, replace

from django.db.models import Exists, OuterRef, Q

from queueops.models import Cause, Job
from queueops.rules.failures import messages
from queueops.rules.failures.causes import Signature
from queueops.rules.states import State
from queueops.rules.text import storable
from queueops.store import db
from queueops.store.vendors.base import Vendor

MOST_MESSAGES = 100  # of one task, exception and place; any further kind is stored as a blank

Failure = tuple[str, Signature]  # with its task


def remember(tx: Vendor, failures: Iterable[Failure]) -> dict[Failure, str]:
    """The fingerprint of each failure's row, which is added if need be."""
    known: dict[tuple[str, str, str], set[str]] = {}
    found, new = {}, []
    for task, signature in dict.fromkeys(failures):
        if (group := (task, signature.exception, signature.place)) not in known:
            known[group] = _stored_messages(tx, *group)
        stored = replace(signature, message=storable(_to_store(signature.message, known[group]), 255))
        found[task, signature] = fingerprint = stored.fingerprint(task)
        if stored.message not in known[group]:
            known[group].add(stored.message)
            new.append(Cause(pk=fingerprint, task=task, first_seen=tx.now, **asdict(stored)))
    if new:  # in one order, so that workers cannot deadlock
        db.rows(Cause).bulk_create(sorted(new, key=lambda row: row.pk), ignore_conflicts=True)
    return found


def _stored_messages(tx: Vendor, task: str, exception: str, place: str) -> set[str]:
    sql = "SELECT exception, place, message FROM queueops_cause WHERE task = %s AND exception = %s AND place = %s"
    rows = tx.fetch(f"{sql} LIMIT {2 * MOST_MESSAGES}", [task, exception, place])
    return {message for *names, message in rows if names == [exception, place]}  # MySQL has ignored their case


def _to_store(message: str, known: set[str]) -> str:
    kind = messages.without_ids(message)
    if kind not in known:
        kind = messages.kinds([kind, *known])[kind]
    return kind if kind in known or len(known) < MOST_MESSAGES else messages.BLANK


def forget_unused(among: Q) -> None:
    """Delete those of these causes that no job has."""
    in_use = db.rows(Job).filter(state__in=list(State), cause=OuterRef("pk"))
    db.rows(Cause).filter(among, ~Exists(in_use)).delete()
