"""Store the causes of failures: a row for each message, until the messages are seen to vary."""

from collections.abc import Iterable
from dataclasses import asdict, replace

from queueops.models import Cause
from queueops.rules import messages
from queueops.rules.causes import Signature
from queueops.store import db
from queueops.store.vendors.base import Vendor

# Of one task, exception and place. The first messages are stored whole, so that it can be seen which of them repeat.
WHOLE_MESSAGES = 24
MOST_MESSAGES = 100  # Any further kind of message is stored as a blank.

Failure = tuple[str, Signature]  # with its task


def remember(tx: Vendor, failures: Iterable[Failure]) -> dict[Failure, str]:
    """The fingerprint of each failure's row, which is added if need be."""
    known: dict[tuple[str, str, str], set[str]] = {}
    found, new = {}, []
    for task, signature in dict.fromkeys(failures):
        if (group := (task, signature.exception, signature.place)) not in known:
            known[group] = _stored_messages(tx, *group)
        stored = replace(signature, message=_to_store(signature.message, known[group]))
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
    if message in known or len(known) < WHOLE_MESSAGES:
        return message
    kind = messages.blanked(dict.fromkeys([message, *known], 1))[message]
    return messages.BLANK if kind == message and len(known) >= MOST_MESSAGES else kind
