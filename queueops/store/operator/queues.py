"""Pause and resume queues."""

from datetime import datetime, timedelta

from django.db.models import Q, QuerySet

from queueops.exceptions import InvalidJob, InvalidTransition
from queueops.fields import SECOND, to_micros, utc
from queueops.models import JobPause, Pause
from queueops.rules import options
from queueops.rules.text import NOTE_LIMIT, storable
from queueops.store import audit, db
from queueops.store.vendors.base import Vendor

_LOCK = 1_000_001  # a row of the lock table, apart from those of limits and rollups


def paused() -> QuerySet[Pause]:
    return db.rows(Pause).filter(Q(until=None) | Q(until__gt=db.Clock()))


@db.write
def pause(
    tx: Vendor, queue: str, *, actor: str = "", reason: str = "", until: datetime | timedelta | float | None = None
) -> Pause:
    """Pause a queue: running jobs finish, and no new one starts. ``until`` is a time, or how long from now."""
    queue = options.queue_name(queue)
    end = end_of(tx, until)
    record_ending(db.rows(Pause).filter(queue=queue))
    values = {"reason": storable(reason, NOTE_LIMIT), "actor": storable(actor, 255), "at": tx.now, "until": end}
    db.rows(Pause).update_or_create(queue=queue, defaults=values)
    audit.record(tx, actor, "pause", queue + end_in_words(end), reason)
    return db.rows(Pause).get(queue=queue)


def end_of(tx: Vendor, until: datetime | timedelta | float | None) -> int | None:
    """When a pause is to end, in microseconds. Raises ``InvalidJob``."""
    if until is None:
        return None
    when = options.when("until", until)
    end = to_micros(when) if isinstance(when, datetime) else tx.now + round(when * SECOND)
    if end <= tx.now:
        raise InvalidJob(f"until must be in the future, not {until}.")
    return end


def end_in_words(end: int | None) -> str:
    return "" if end is None else f", until {utc(end):%Y-%m-%d %H:%M:%S} UTC"


@db.write
def pause_unless_paused(tx: Vendor, queue: str, *, actor: str, reason: str, until: timedelta | None) -> Pause | None:
    """Pause a queue for a form, which may be stale or sent twice. Returns the pause that was there already, if any."""
    tx.lock([_LOCK])
    earlier = paused().filter(queue=options.queue_name(queue)).first()
    if earlier is None:
        pause(queue, actor=actor, reason=reason, until=until)
    return earlier


@db.write
def resume_as_shown(tx: Vendor, queue: str, paused_at: int | None, *, actor: str, note: str) -> bool:
    """Resume a queue for a form, which is meant for the pause that it showed: the one that began at ``paused_at``."""
    found = paused().select_for_update().filter(queue=options.queue_name(queue)).first()
    if found and paused_at not in (None, to_micros(found.at)):
        why = f" ({found.reason})" if found.reason else ""
        raise InvalidTransition(f"{queue} has been paused anew by {found.actor or 'someone'}{why}, and stays paused.")
    return resume(queue, actor=actor, note=note)


@db.write
def resume(tx: Vendor, queue: str, *, actor: str = "", note: str = "") -> bool:
    """Resume a queue, and return whether it was paused."""
    deleted, _ = paused().filter(queue=options.queue_name(queue)).delete()
    was_paused = deleted > 0
    if was_paused:
        audit.record(tx, actor, "resume", queue, note)
        tx.wake_workers()
    return was_paused


def record_ended_pauses() -> None:
    """Record in the audit the timed pauses that are over. A pause ends by the clock alone, even without this call."""
    for queue in list(db.rows(Pause).filter(until__lte=db.Clock()).values_list("queue", flat=True)):
        record_ending(db.rows(Pause).filter(queue=queue))


@db.write
def record_ending(tx: Vendor, of_one_pause: QuerySet[Pause] | QuerySet[JobPause]) -> None:
    """If the pause is over, delete it and say so in the audit."""
    row = of_one_pause.filter(until__lte=tx.now)
    ended = row.first()
    if ended is None:
        return
    deleted, _ = row.filter(at=ended.at).delete()
    if deleted:
        why = f" It was paused for this reason: {ended.reason}" if ended.reason else ""
        audit.record(tx, ended.actor, "pause_ended", str(ended), f"Its time was up.{why}", at=ended.until)
