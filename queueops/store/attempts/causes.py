"""Store the causes of failures: a row for each kind of message."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import NamedTuple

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


class _Site(NamedTuple):
    """Where a failure comes from: all of a cause but its message."""

    task: str
    exception: str
    place: str


def remember(tx: Vendor, failures: Iterable[Failure]) -> dict[Failure, str]:
    """The fingerprint of each failure's row, which is added if need be."""
    known: dict[_Site, set[str]] = {}  # the messages that have a row
    fingerprints = {}
    new = []
    for task, signature in dict.fromkeys(failures):
        site = _Site(task, signature.exception, signature.place)
        if site not in known:
            known[site] = _stored_messages(tx, site)
        message = storable(_to_store(signature.message, known[site]), 255)
        stored = replace(signature, message=message)
        fingerprint = stored.fingerprint(task)
        fingerprints[task, signature] = fingerprint
        if message not in known[site]:
            known[site].add(message)
            new.append(Cause(pk=fingerprint, task=task, first_seen=tx.now, **asdict(stored)))
    if new:  # in one order, so that workers cannot deadlock
        db.rows(Cause).bulk_create(sorted(new, key=lambda row: row.pk), ignore_conflicts=True)
    return fingerprints


def _stored_messages(tx: Vendor, site: _Site) -> set[str]:
    sql = "SELECT exception, place, message FROM queueops_cause WHERE task = %s AND exception = %s AND place = %s"
    rows = tx.fetch(f"{sql} LIMIT {2 * MOST_MESSAGES}", [site.task, site.exception, site.place])
    # Compared again here, because MySQL has ignored their case.
    return {message for exception, place, message in rows if exception == site.exception and place == site.place}


def _to_store(message: str, known: set[str]) -> str:
    kind = messages.without_ids(message)
    if kind not in known:
        kind = messages.kinds([kind, *known])[kind]
    return kind if kind in known or len(known) < MOST_MESSAGES else messages.BLANK


def forget_unused(among: Q) -> None:
    """Delete the causes that match ``among`` and that no job has."""
    in_use = db.rows(Job).filter(state__in=list(State), cause=OuterRef("pk"))
    db.rows(Cause).filter(among, ~Exists(in_use)).delete()
