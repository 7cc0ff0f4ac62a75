"""Schedules, and whether they keep time. There may be very many stored ones, so every read here is bounded."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum, auto

from django.db.models import Q, QuerySet
from django.db.models.functions import Lower

from queueops.fields import SECOND, to_micros
from queueops.models import Job, Schedule
from queueops.rules.schedules.timing import MISSED_AFTER
from queueops.store import db, declarations
from queueops.store.schedules import schedule_rows

CAP = 1000
_IS_REFUSED = Q(refused_at__gt=0)  # as a range, which every database reads from the index


class Show(StrEnum):
    DECLARED = auto()
    STORED = auto()
    PAUSED = auto()
    TROUBLED = auto()  # missed or refused


@dataclass(frozen=True)
class ScheduleStatus:
    schedule: Schedule
    last_job: Job | None
    missed: bool
    skips_overlap: bool
    has_worker: bool  # a live worker could fire it, as far as the workers say
    lacks_task: bool  # there are live workers, and none could


@dataclass(frozen=True)
class Trouble:
    """Some schedules that have the same thing wrong with them."""

    oldest: Schedule
    count: int
    capped: bool
    since: datetime
    latest: datetime


@dataclass(frozen=True)
class SchedulePage:
    statuses: list[ScheduleStatus]
    more_after: str | None  # the last name, if there is a next page


def missed(now: datetime) -> Trouble | None:
    return _trouble("next_at", _is_missed(now))


def refused() -> Trouble | None:
    return _trouble("refused_at", _IS_REFUSED)


def page(
    now: datetime, size: int, *, after: str = "", text: str = "", task: str = "", show: Show | None = None
) -> SchedulePage:
    """A page by name. ``text`` is looked for in names and tasks, and never in arguments, which may hold secrets."""
    rows = schedule_rows.current().filter(name__gt=after)
    if task:
        rows = rows.filter(task=task)
    if show in (Show.DECLARED, Show.STORED):
        rows = rows.filter(stored__in=[show is Show.STORED])  # SQLite would use no index for a bare boolean.
    if show is Show.PAUSED:
        rows = rows.filter(next_at=None)
    if show is Show.TROUBLED:
        rows = rows.filter(_is_missed(now) | _IS_REFUSED)
    found = list(_containing(rows, text).order_by("name", "stored")[: size + 2])
    if not found:
        return SchedulePage([], more_after=None)
    # A declared and a stored schedule may share a name, and the next page begins after that name.
    last_name = found[:size][-1].name
    shown = [row for row in found if row.name <= last_name]
    more_after = shown[-1].name if len(found) > len(shown) else None
    return SchedulePage(statuses(shown, now), more_after)


def of_task(task: str, now: datetime, most: int) -> tuple[list[ScheduleStatus], bool]:
    """The task's schedules, the declared one first, and whether there are more than ``most`` stored ones."""
    own = page(now, most, task=task, show=Show.DECLARED)
    stored = page(now, most, task=task, show=Show.STORED)
    return own.statuses + stored.statuses, stored.more_after is not None


def statuses(rows: Sequence[Schedule], now: datetime) -> list[ScheduleStatus]:
    if not rows:
        return []
    last_jobs = db.rows(Job).only("state", "reason").in_bulk([row.last_job_id for row in rows if row.last_job_id])
    live = [each.tasks for each in declarations.of_live_workers()]
    found = []
    for row in rows:
        declared = [tasks[row.task] for tasks in live if row.task in tasks]
        overlap = row.overlap
        if not row.stored:
            declared = [options for options in declared if options.keys() & {"cron", "every"}]
            overlap = declared[0].get("overlap", "allow") if declared else "allow"
        status = ScheduleStatus(
            schedule=row,
            last_job=last_jobs.get(row.last_job_id),
            missed=row.next_at is not None and to_micros(row.next_at) < _missed_before(now),
            skips_overlap=overlap == "skip",
            has_worker=bool(declared),
            lacks_task=bool(live) and not declared,
        )
        found.append(status)
    return found


def _missed_before(now: datetime) -> int:
    return to_micros(now) - round(MISSED_AFTER.total_seconds() * SECOND)


def _is_missed(now: datetime) -> Q:
    return Q(next_at__lt=_missed_before(now))


def _trouble(column: str, test: Q) -> Trouble | None:
    rows = db.rows(Schedule).filter(test)
    oldest = rows.order_by(column).first()
    if oldest is None:
        return None
    since = getattr(oldest, column)
    # The next two reads may find that the trouble has just ended.
    latest = rows.order_by(f"-{column}").values_list(column, flat=True).first() or since
    count = rows[:CAP].count() or 1
    return Trouble(oldest=oldest, count=count, capped=count >= CAP, since=since, latest=latest)


def _containing(rows: QuerySet[Schedule], text: str) -> QuerySet[Schedule]:
    """The schedules whose name or task contains the text, in any case.

    Not ``icontains``, which on MySQL follows these columns' exact collation.
    """
    if not text:
        return rows
    test = Q(task__contains=text) | Q(name__contains=text)
    test |= Q(lower_task__contains=text.lower()) | Q(lower_name__contains=text.lower())
    return rows.alias(lower_task=Lower("task"), lower_name=Lower("name")).filter(test)
