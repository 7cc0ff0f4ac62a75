"""Pause and resume tasks and tenants, and close breakers. ``flow/pauses.py`` holds their jobs back."""

from collections.abc import Collection
from datetime import datetime, timedelta

from django.db.models import Q, QuerySet

from queueops.exceptions import InvalidTransition
from queueops.fields import to_micros
from queueops.models import Breaker, JobPause
from queueops.models.timers import TimerKind
from queueops.rules.pauses import Scope, Target
from queueops.rules.text import NOTE_LIMIT, storable
from queueops.store import audit, db, timers
from queueops.store.flow import breakers
from queueops.store.operator import queues
from queueops.store.vendors.base import Vendor

_LOCK = 1_000_003  # a row of the lock table


def in_force() -> QuerySet[JobPause]:
    return db.rows(JobPause).filter(Q(until=None) | Q(until__gt=db.Clock()))


def open_breakers() -> QuerySet[Breaker]:
    return db.rows(Breaker).filter(opened_at__isnull=False)


@db.write
def pause(
    tx: Vendor, target: Target, *, actor: str = "", reason: str = "", until: datetime | timedelta | float | None = None
) -> JobPause:
    """Running jobs finish, and no new one starts. ``until`` is a time, or how long from now."""
    end = queues.end_of(tx, until)
    queues.record_ending(db.rows(JobPause).filter(key=target.key))
    values = {"reason": storable(reason, NOTE_LIMIT), "actor": storable(actor, 255), "at": tx.now, "until": end}
    values |= {"scope": str(target.scope), "name": target.name}
    db.rows(JobPause).update_or_create(key=target.key, defaults=values)
    if end:
        timers.set_at(tx, TimerKind.PAUSE, {target.key: end})
        tx.wake_workers()  # An idle worker sleeps until the earliest timer that it knows.
    audit.record(tx, actor, "pause", f"{target}{queues.end_in_words(end)}", reason)
    return db.rows(JobPause).get(key=target.key)


@db.write
def pause_unless_paused(
    tx: Vendor, target: Target, *, actor: str, reason: str, until: timedelta | None
) -> JobPause | None:
    """For a form, which may be stale or sent twice. Returns the pause that was there already, if any."""
    tx.lock([_LOCK])
    earlier = in_force().filter(key=target.key).first()
    if earlier is None:
        pause(target, actor=actor, reason=reason, until=until)
    return earlier


@db.write
def resume(tx: Vendor, target: Target, *, actor: str = "", note: str = "", shown_at: int | None = None) -> bool:
    """End a pause or close a breaker, and return whether there was one.

    A form is meant for the one that it showed, which began at ``shown_at``.
    """
    if target.scope == Scope.BREAKER:
        breaker = breakers.lock(tx, [target.key]).get(target.key)
        if not (breaker and breaker.opened_at):
            return False
        if shown_at not in (None, to_micros(breaker.opened_at)):
            raise InvalidTransition(f"The {target} has closed and opened again since, and stays open.")
        breakers.close(tx, breaker, actor, note)
        return True
    found = in_force().select_for_update().filter(key=target.key).first()
    if found is None:
        return False
    if shown_at not in (None, to_micros(found.at)):
        why = f" ({found.reason})" if found.reason else ""
        raise InvalidTransition(f"The {target} has been paused anew by {found.actor or 'someone'}{why}.")
    db.rows(JobPause).filter(key=target.key).delete()
    timers.set_in(tx, TimerKind.PAUSE, [target.key])
    tx.wake_workers()
    audit.record(tx, actor, "resume", str(target), note)
    return True


@db.write
def resume_all(tx: Vendor, targets: Collection[Target], *, actor: str = "", note: str = "") -> list[Target]:
    """Returns those that were paused or open."""
    return [target for target in targets if resume(target, actor=actor, note=note)]


def record_ended_pauses() -> None:
    """Record in the audit the timed pauses that are over. A pause ends by the clock alone, even without this call."""
    for key in list(db.rows(JobPause).filter(until__lte=db.Clock()).values_list("key", flat=True)):
        queues.record_ending(db.rows(JobPause).filter(key=key))
