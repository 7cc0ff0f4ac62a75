"""Set and take timers. ``due.py`` fires them.

Two transactions can each miss the other's change: one blocks a job while the other makes room for it. So the first
sets a timer, which nobody sees before the job. Setting one only adds a row, and nothing here waits for a lock.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from queueops.fields import SECOND
from queueops.models import Timer
from queueops.models.timers import MAKE_WORK, TimerKind
from queueops.rules.states import WAITING, State
from queueops.store.records import Change, JobRow
from queueops.store.vendors.base import Vendor

AT_ONCE = 200
WHILE_LOCKED = SECOND // 10  # how long to leave a row that another transaction holds

# The timers that follow a job: the column that has their time, and the states in which that time counts.
_OF_JOBS = {TimerKind.EXPIRY: ("expires_at", WAITING), TimerKind.WAKE: ("wakes_at", (State.SUSPENDED,))}

Subject = str | int


class Taken(NamedTuple):
    subjects: set[str]
    more: bool  # further timers of this kind may be due


def set_at(tx: Vendor, kind: TimerKind, times: Mapping[str, int] | Mapping[int, int]) -> None:
    """Set a timer for each subject in ``times``, which says when it is due."""
    if not times:
        return
    tx.add(Timer, {"kind": [kind.value] * len(times), "subject": list(map(str, times)), "at": list(times.values())})
    if kind in MAKE_WORK:
        earliest = min(times.values())
        tx.next_timer = earliest if tx.next_timer is None else min(earliest, tx.next_timer)


def set_in(tx: Vendor, kind: TimerKind, subjects: Iterable[Subject], delay: int = 0) -> None:
    """Set a timer for each subject, due in ``delay`` microseconds."""
    set_at(tx, kind, {str(subject): tx.now + delay for subject in subjects})


def cancel(tx: Vendor, kind: TimerKind, subjects: Iterable[Subject]) -> None:
    """Delete the subjects' timers of this kind, except any that another transaction is firing just now."""
    tx.delete_timers(kind.value, list(map(str, subjects)))


def are_set(tx: Vendor, kind: TimerKind, subjects: Iterable[Subject]) -> set[str]:
    """The subjects that have a timer of this kind."""
    # The kind is compared here. In the SQL, it would tempt a planner to read all the timers of that kind.
    rows = tx.fetch_among("SELECT kind, subject FROM queueops_timer WHERE subject = %s", list(map(str, subjects)))
    return {subject for its_kind, subject in rows if its_kind == kind}


def take_due(tx: Vendor, kind: TimerKind) -> Taken:
    """Delete some due timers, and the later ones of the same subjects. The caller sets again any that is needed."""
    sql = f"SELECT subject FROM queueops_timer WHERE kind = '{kind}' AND at <= %s ORDER BY at"
    due = tx.fetch(f"{sql} LIMIT {AT_ONCE} {tx.SKIP_LOCKED}", [tx.now])
    subjects = {subject for (subject,) in due}
    if subjects:
        cancel(tx, kind, subjects)
    return Taken(subjects, more=len(due) == AT_ONCE)


def lock_due_jobs(tx: Vendor, kind: TimerKind, subjects: Collection[str]) -> list[JobRow]:
    """Lock the jobs of expiry or wake timers that have been taken, and return those whose time has really come."""
    ids = set(map(int, subjects))
    locked = tx.lock_jobs(ids, wait=False)
    set_in(tx, kind, tx.existing_jobs(ids - locked.keys()), WHILE_LOCKED)
    due = []
    not_yet = {}
    for job in locked.values():
        at = _time_for(kind, job)
        if at is None:
            continue
        if at <= tx.now:
            due.append(job)
        else:
            not_yet[job.id] = at
    set_at(tx, kind, not_yet)
    return due


def follow(tx: Vendor, changes: Sequence[Change]) -> None:
    """Keep a timer for each waiting job that can expire, and for each suspended job that has a deadline."""
    for kind, (column, states) in _OF_JOBS.items():
        outdated = []
        times = {}
        for job, values, _ in changes:
            old_time = getattr(job, column)
            new_time = values.get(column, old_time)
            if not (old_time or new_time):
                continue
            before = old_time if job.state in states else None
            after = new_time if values.get("state", job.state) in states else None
            if before and before != after:
                outdated.append(job.id)
            if after and before != after:
                times[job.id] = after
        if outdated:
            cancel(tx, kind, outdated)
        set_at(tx, kind, times)


def _time_for(kind: TimerKind, job: JobRow) -> int | None:
    column, states = _OF_JOBS[kind]
    return getattr(job, column) if job.state in states else None
