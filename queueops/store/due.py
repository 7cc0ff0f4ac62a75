"""Act on what has fallen due: timers, and scheduled jobs."""

from collections.abc import Collection, Iterator
from typing import NamedTuple, assert_never

from queueops.models.timers import MAKE_WORK, TimerKind
from queueops.store import db, timers
from queueops.store.batches import batch_actions, batch_ends
from queueops.store.flow import expiry, gates, pauses
from queueops.store.flow.gates.base import Deployed
from queueops.store.jobs import promotion
from queueops.store.jobs.unstarted import Unstarted
from queueops.store.records import Survey
from queueops.store.vendors.base import Vendor, next_timers


class Done(NamedTuple):
    more: bool  # more is due than one transaction takes
    unstarted: list[Unstarted]  # the jobs that have ended instead of becoming ready


def make_work(tx: Vendor, survey: Survey, deployed: Deployed) -> Done | None:
    """Before a claim, act on all that is due and can make a job ready. Returns None if nothing is due."""
    now = tx.now
    has_due_jobs = survey.next_due is not None and survey.next_due <= now
    kinds = [kind for kind, at in zip(MAKE_WORK, survey.next_timers, strict=True) if at is not None and at <= now]
    if not (has_due_jobs or kinds):
        return None
    more = False
    if has_due_jobs:
        promoted = promotion.promote_oldest(tx)
        more = promoted == promotion.AT_ONCE
    unstarted = []
    for kind in kinds:
        fired = _fire(tx, kind, deployed)
        if fired is not None:
            more |= fired.more
            unstarted += fired.unstarted
    return Done(more, unstarted)


def fire_timers(deployed: Deployed = lambda task: None) -> Iterator[list[Unstarted]]:
    """Fire the due timers of every kind in turn, for the leader. Yields after each short step the jobs that ended."""
    while True:
        fired_any = False
        for kind in _kinds_due():
            fired = db.write(_fire)(kind, deployed)
            if fired is not None:
                fired_any = True
                yield fired.unstarted
        if not fired_any:
            return


def _kinds_due() -> list[TimerKind]:
    with db.read() as tx:
        [(now, *times)] = tx.fetch(f"SELECT {tx.CLOCK}, {next_timers(TimerKind)}")
    return [kind for kind, at in zip(TimerKind, times, strict=True) if at is not None and at <= now]


def _fire(tx: Vendor, kind: TimerKind, deployed: Deployed) -> Done | None:
    """Fire some due timers of one kind. Returns None if other transactions are firing them all."""
    taken = timers.take_due(tx, kind)
    if not taken.subjects:
        return None
    return Done(taken.more, _act_on(tx, kind, taken.subjects, deployed))


def _act_on(tx: Vendor, kind: TimerKind, subjects: Collection[str], deployed: Deployed) -> list[Unstarted]:
    """Do what this kind of timer is for. Returns the jobs that have ended."""
    match kind:
        case TimerKind.LINE | TimerKind.RATE | TimerKind.LIMIT:
            promotion.recheck(tx, gates.BY_NAME[kind], subjects, deployed)
        case TimerKind.PAUSE:
            pauses.recheck(tx, subjects, deployed)
        case TimerKind.BATCH_END:
            return batch_ends.end_if_over(tx, list(map(int, subjects)))
        case TimerKind.BATCH_ACTION:
            batch_actions.carry_on_unless_locked(tx, list(map(int, subjects)))
        case TimerKind.WAKE:
            promotion.wake(tx, timers.lock_due_jobs(tx, kind, subjects))
        case TimerKind.EXPIRY:
            return expiry.expire(tx, timers.lock_due_jobs(tx, kind, subjects))
        case TimerKind.WANTED:
            pass  # This timer only flags its job for as long as it exists; see flow/unique_values.py.
        case _:
            assert_never(kind)
    return []
