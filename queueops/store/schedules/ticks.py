"""Turn due schedules into jobs. ``next_at`` moves in the enqueue's transaction, so each tick fires only once.

The requests are made beforehand, because that runs a project's code. A schedule that has changed since is left alone.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db.models import QuerySet
from django.db.models.functions import Length

from queueops.exceptions import InvalidTransition
from queueops.fields import SECOND, to_micros, utc
from queueops.models import Event, Job, Schedule
from queueops.models.schedules import Refused
from queueops.rules.requests import Request
from queueops.rules.schedules import timing
from queueops.rules.schedules.cron import Cron
from queueops.rules.states import FINISHED, State
from queueops.store import audit, db
from queueops.store.jobs.enqueue import enqueue_many, insert_one
from queueops.store.schedules import schedule_rows
from queueops.store.schedules.schedule_rows import NOT_REFUSED, row_of
from queueops.store.vendors.base import Vendor

AT_ONCE = 250
_BYTES_AT_ONCE = 2_000_000
_FREQUENT = 60 * SECOND

Values = Mapping[str, Any]


@dataclass(frozen=True)
class Tick:
    """A due schedule as it was read, with the request for its job or else the reason why there is none."""

    schedule: Schedule
    request: Request | None = None
    skip_overlap: bool = False
    refused: Refused = Refused.ERROR
    error: str = ""


def any_due() -> bool:
    """One cheap statement, since it is all that most rounds need."""
    tx = db.vendor()
    [(now, soonest)] = tx.fetch(f"SELECT {tx.CLOCK}, (SELECT MIN(next_at) FROM queueops_schedules)")
    return soonest is not None and soonest <= now


def due() -> QuerySet[Schedule]:
    # With the time as a value: PostgreSQL seeks in no index by its running clock.
    return db.rows(Schedule).filter(next_at__lte=db.vendor().now)


def in_parts(rows: QuerySet[Schedule]) -> Iterator[list[Any]]:
    """The primary keys, in lists that are small enough for one transaction."""
    keys, size = [], 0
    for key, length in rows.values_list("pk", Length("payload")).order_by("next_at"):
        keys.append(key)
        size += length
        if len(keys) >= AT_ONCE or size >= _BYTES_AT_ONCE:
            yield keys
            keys, size = [], 0
    if keys:
        yield keys


def fire(ticks: Sequence[Tick], actor: str) -> list[Tick]:
    """Act on the ticks, and return those that no other worker has dealt with or is dealing with.

    However many ticks a schedule has missed, it makes one job.
    """
    # Reading crons is the slowest part, and on SQLite every writer would wait for it inside the transaction.
    now, timings = utc(db.vendor().now), {tick.schedule.timing for tick in ticks}
    return _fire(ticks, {when: to_micros(when.next_after(now)) for when in timings if isinstance(when, Cron)}, actor)


@db.write
def _fire(tx: Vendor, ticks: Sequence[Tick], next_ticks: Mapping[Cron, int], actor: str) -> list[Tick]:
    ticks = _still_due(ticks)
    busy = _unfinished([job_id for tick in ticks if tick.skip_overlap for job_id in tick.schedule.job_ids])
    skipped, refused, firing = [], [], []
    for tick in ticks:
        row, when = tick.schedule, tick.schedule.timing
        next_at = next_ticks[when] if isinstance(when, Cron) else 0
        if next_at <= tx.now:
            next_at = to_micros(timing.following(when, _due_since(row), utc(tx.now)))
        moved = {"next_at": next_at}
        if tick.request is None:
            since = to_micros(row.refused_at) if row.refused_at else tx.now
            refused.append((row, moved | {"refused": tick.refused.value, "refused_at": since, "error": tick.error}))
        elif tick.skip_overlap and busy.intersection(row.job_ids):
            skipped.append((row, moved | NOT_REFUSED | {"skips": (row.skips or 0) + 1, "skipped_at": tx.now}))
        else:
            firing.append(
                (row, _counted_from_tick(tick.request, row, tx.now), moved | NOT_REFUSED | {"last_at": tx.now})
            )
    ids = _enqueue(tx, [(request, _note(row)) for row, request, _ in firing], actor)
    fired = [(row, values | {"last_job_id": job_id}) for (row, _, values), job_id in zip(firing, ids, strict=True)]
    for changes in (fired, skipped, refused):
        _update(tx, changes)
    return ticks


@db.write
def run_by_hand(tx: Vendor, tick: Tick, *, actor: str, note: str, seen: int | None = None) -> Job:
    """It counts as the last run, and the next tick stays. ``seen`` is the newest job that a form knew of, or 0."""
    if tick.request is None:
        raise InvalidTransition(tick.error)
    row = schedule_rows.lock(tx, tick.schedule.name, stored=tick.schedule.stored)
    if row.revision != tick.schedule.revision:
        raise InvalidTransition(f"{row.name} has just been changed. Look at it again first.")
    # A frequent schedule always ticks while its form is being filled in, so there only a run by hand is news.
    is_frequent = row.last_at and row.next_at and to_micros(row.next_at) - to_micros(row.last_at) <= _FREQUENT
    if seen is not None and (since := (row.hand_job_id or 0) if is_frequent else row.newest_job_id) > seen:
        raise InvalidTransition(f"{row.name} has run since this form was shown, as job {since}.")
    job = insert_one(tx, tick.request, actor, f"By hand, from the schedule {row.name}. {note}".strip())
    # The job that holds ticks back must go on doing so, even if this one ends before it.
    holding = _unfinished(row.job_ids) if tick.skip_overlap else ()
    row_of(row).update(last_at=job.enqueued_at, last_job_id=min(holding, default=job.id), hand_job_id=job.id)
    audit.record(tx, actor, "run_schedule", row.name, note, job.id)
    return job


@db.write
def make_due(tx: Vendor, schedule: Schedule) -> None:
    """For tests, which do not wait for the next tick."""
    row_of(schedule).filter(paused_at=None).update(next_at=tx.now)


@db.write
def resume_from_now(tx: Vendor) -> None:
    """Skip every tick that has been missed. What is paused stays so."""
    running = db.rows(Schedule).filter(next_at__isnull=False)
    for keys in list(in_parts(running)):
        rows = [row for row in running.filter(pk__in=keys) if timing.is_readable(row.timing)]
        _update(tx, [(row, {"next_at": to_micros(row.timing.next_after(utc(tx.now)))}) for row in rows])


def _still_due(ticks: Sequence[Tick]) -> list[Tick]:
    """Lock the schedules that are as they were read. One that somebody holds is left for the next round."""
    if not ticks:
        return []
    columns = ("pk", "next_at", "last_job_id", "hand_job_id", "revision")
    rows = db.rows(Schedule).filter(pk__in=[tick.schedule.pk for tick in ticks])
    locked = set(rows.select_for_update(skip_locked=True).values_list(*columns))
    return [tick for tick in ticks if tuple(getattr(tick.schedule, column) for column in columns) in locked]


def _unfinished(job_ids: Collection[int]) -> set[int]:
    states = db.rows(Job).filter(id__in=job_ids).values_list("id", "state")
    return {job_id for job_id, state in states if state not in (*FINISHED, State.DEAD)}


def _counted_from_tick(request: Request, row: Schedule, now: int) -> Request:
    """An enqueue would count a delay and an expiry from now, however late the tick is."""
    delay, expires = request.run_after, request.expires
    if isinstance(delay, datetime) or not (delay or expires):
        return request
    tick = timing.last_tick(row.timing, _due_since(row), utc(now))
    quiet = request.debounce.quiet if request.debounce else 0
    due = tick + timedelta(seconds=max(delay or 0, quiet))
    if isinstance(expires, float):
        expires = due + timedelta(seconds=expires)
    return request._replace(run_after=due if delay and to_micros(due) > now else 0, expires=expires)


def _due_since(row: Schedule) -> datetime:
    assert row.next_at
    return utc(to_micros(row.next_at))


def _note(row: Schedule) -> str:
    return f"By the schedule {row.name}, {row.timing}, due since {_due_since(row):%Y-%m-%d %H:%M:%S} UTC."


def _enqueue(tx: Vendor, jobs: Sequence[tuple[Request, str]], actor: str) -> list[int]:
    """Each request with the note for its first event."""
    ids = enqueue_many([request for request, _ in jobs], actor=actor)
    notes = defaultdict(list)  # Several ticks of a unique task can share a job, which may be older than they are.
    for job_id, (_, note) in zip(ids, jobs, strict=True):
        notes[job_id].append(note)
    events = db.rows(Event).filter(job__in=ids, actor=actor, note="").order_by("-id").values_list("id", "job")
    tx.update(Event, {event_id: {"note": notes[job_id].pop()} for event_id, job_id in events if notes[job_id]})
    return ids


def _update(tx: Vendor, changes: Sequence[tuple[Schedule, Values]]) -> None:
    """Set the same columns in each row."""
    tx.update(Schedule, {row.pk: values for row, values in changes})
