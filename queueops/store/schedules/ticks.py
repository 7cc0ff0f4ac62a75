"""Turn due schedules into jobs. ``next_at`` moves in the enqueue's transaction, so each tick fires only once.

The requests are made beforehand, because that runs a project's code. A schedule that has changed since is left alone.
"""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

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
from queueops.store.jobs import first_due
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


class _Firing(NamedTuple):
    """A schedule that is about to get a job, and the new values for its row."""

    schedule: Schedule
    request: Request
    values: dict[str, Any]


def any_due() -> bool:
    """Whether any schedule is due. This takes one cheap statement, which is all that most rounds need."""
    tx = db.vendor()
    [(now, soonest)] = tx.fetch(f"SELECT {tx.CLOCK}, (SELECT MIN(next_at) FROM queueops_schedules)")
    return soonest is not None and soonest <= now


def due() -> QuerySet[Schedule]:
    # The time is passed as a value, because PostgreSQL uses no index for a comparison with its running clock.
    return db.rows(Schedule).filter(next_at__lte=db.vendor().now)


def in_parts(rows: QuerySet[Schedule]) -> Iterator[list[Any]]:
    """The primary keys, in lists that are small enough for one transaction."""
    keys = []
    size = 0
    for key, length in rows.values_list("pk", Length("payload")).order_by("next_at"):
        keys.append(key)
        size += length
        if len(keys) >= AT_ONCE or size >= _BYTES_AT_ONCE:
            yield keys
            keys = []
            size = 0
    if keys:
        yield keys


def fire(ticks: Sequence[Tick], actor: str) -> list[Tick]:
    """Act on the ticks, and return those that no other worker has dealt with or is dealing with.

    However many ticks a schedule has missed, it makes one job.
    """
    # Reading crons is the slowest part, and on SQLite every writer would wait for it inside the transaction.
    now = utc(db.vendor().now)
    timings = {tick.schedule.timing for tick in ticks}
    next_ticks = {when: to_micros(when.next_after(now)) for when in timings if isinstance(when, Cron)}
    return _fire(ticks, _last_ticks(ticks, now), next_ticks, actor)


def _last_ticks(ticks: Sequence[Tick], now: datetime) -> dict[Any, datetime]:
    """By schedule, the time of the tick that its job stands for."""
    last_tick = functools.cache(timing.last_tick)  # Many schedules share their timing.
    rows = [tick.schedule for tick in ticks if tick.request]
    return {row.pk: last_tick(row.timing, _due_since(row), now) for row in rows}


@db.write
def _fire(
    tx: Vendor, ticks: Sequence[Tick], last_ticks: Mapping[Any, datetime], next_ticks: Mapping[Cron, int], actor: str
) -> list[Tick]:
    ticks = _still_due(ticks)
    earlier_jobs = []
    for tick in ticks:
        if tick.skip_overlap:
            earlier_jobs += tick.schedule.job_ids
    busy = _unfinished(earlier_jobs)

    skipped = []
    refused = []
    firing = []
    for tick in ticks:
        row = tick.schedule
        moved = {"next_at": _next_at(row, next_ticks, tx.now)}
        if tick.request is None:
            since = to_micros(row.refused_at) if row.refused_at else tx.now
            refusal = {"refused": tick.refused.value, "refused_at": since, "error": tick.error}
            refused.append((row, moved | refusal))
        elif tick.skip_overlap and busy.intersection(row.job_ids):
            skip = {"skips": (row.skips or 0) + 1, "skipped_at": tx.now}
            skipped.append((row, moved | NOT_REFUSED | skip))
        else:
            request = _counted_from_tick(tick.request, last_ticks[row.pk], tx.now)
            firing.append(_Firing(row, request, moved | NOT_REFUSED | {"last_at": tx.now}))

    job_ids = _enqueue(tx, firing, actor)
    fired = []
    due_at = {}
    for each, job_id in zip(firing, job_ids, strict=True):
        fired.append((each.schedule, each.values | {"last_job_id": job_id}))
        due_at[job_id] = to_micros(last_ticks[each.schedule.pk])
    first_due.set_to_ticks(tx, due_at)
    for changes in (fired, skipped, refused):
        _update(tx, changes)
    return ticks


def _next_at(row: Schedule, next_ticks: Mapping[Cron, int], now: int) -> int:
    """When a due schedule ticks next. A cron's time was worked out beforehand, and holds unless it has passed."""
    when = row.timing
    if isinstance(when, Cron) and next_ticks[when] > now:
        return next_ticks[when]
    return to_micros(timing.following(when, _due_since(row), utc(now)))


@db.write
def run_by_hand(tx: Vendor, tick: Tick, *, actor: str, note: str, seen: int | None = None) -> Job:
    """Enqueue the schedule's job now. The job counts as the last run, and the next tick stays.

    ``seen`` is the newest job that a form knew of, or 0.
    """
    if tick.request is None:
        raise InvalidTransition(tick.error)
    row = schedule_rows.lock(tx, tick.schedule.name, stored=tick.schedule.stored)
    if row.revision != tick.schedule.revision:
        raise InvalidTransition(f"{row.name} has just been changed. Look at it again first.")
    if seen is not None:
        _require_no_run_since(row, seen)
    job = insert_one(tx, tick.request, actor, f"By hand, from the schedule {row.name}. {note}".strip())
    # The job that holds ticks back must go on doing so, even if this one ends before it.
    holding = _unfinished(row.job_ids) if tick.skip_overlap else ()
    row_of(row).update(last_at=job.enqueued_at, last_job_id=min(holding, default=job.id), hand_job_id=job.id)
    audit.record(tx, actor, "run_schedule", row.name, note, job.id)
    return job


def _require_no_run_since(row: Schedule, seen: int) -> None:
    newest = row.newest_job_id
    is_frequent = row.last_at and row.next_at and to_micros(row.next_at) - to_micros(row.last_at) <= _FREQUENT
    if is_frequent:
        # A frequent schedule always ticks while its form is being filled in, so only a run by hand counts.
        newest = row.hand_job_id or 0
    if newest > seen:
        raise InvalidTransition(f"{row.name} has run since this form was shown, as job {newest}.")


@db.write
def make_due(tx: Vendor, schedule: Schedule) -> None:
    """Make a schedule due now, for tests, which do not wait for the next tick."""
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
    unchanged = []
    for tick in ticks:
        as_read = tuple(getattr(tick.schedule, column) for column in columns)
        if as_read in locked:
            unchanged.append(tick)
    return unchanged


def _unfinished(job_ids: Collection[int]) -> set[int]:
    states = db.rows(Job).filter(id__in=job_ids).values_list("id", "state")
    return {job_id for job_id, state in states if state not in (*FINISHED, State.DEAD)}


def _counted_from_tick(request: Request, tick: datetime, now: int) -> Request:
    """The request with its delay and expiry counted from the tick.

    An enqueue would count them from now, however late the tick is.
    """
    delay = request.run_after
    expires = request.expires
    if isinstance(delay, datetime) or not (delay or expires):
        return request
    quiet = request.debounce.quiet if request.debounce else 0
    due = tick + timedelta(seconds=max(delay or 0, quiet))
    if isinstance(expires, float):
        expires = due + timedelta(seconds=expires)
    still_delayed = delay and to_micros(due) > now
    return request._replace(run_after=due if still_delayed else 0, expires=expires)


def _due_since(row: Schedule) -> datetime:
    assert row.next_at
    return utc(to_micros(row.next_at))


def _note(row: Schedule) -> str:
    return f"By the schedule {row.name}, {row.timing}, due since {_due_since(row):%Y-%m-%d %H:%M:%S} UTC."


def _enqueue(tx: Vendor, firing: Sequence[_Firing], actor: str) -> list[int]:
    """Enqueue the jobs and return their ids. The first event of each gets a note that names its schedule."""
    ids = enqueue_many([each.request for each in firing], actor=actor)
    notes = defaultdict(list)  # Several ticks of a unique task can share a job, which may be older than they are.
    for job_id, each in zip(ids, firing, strict=True):
        notes[job_id].append(_note(each.schedule))
    events = db.rows(Event).filter(job__in=ids, actor=actor, note="").order_by("-id").values_list("id", "job")
    noted = {}
    for event_id, job_id in events:
        if notes[job_id]:
            noted[event_id] = {"note": notes[job_id].pop()}
    tx.update(Event, noted)
    return ids


def _update(tx: Vendor, changes: Sequence[tuple[Schedule, Values]]) -> None:
    """Set the same columns in each row."""
    tx.update(Schedule, {row.pk: values for row, values in changes})
