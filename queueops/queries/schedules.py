"""Schedules, and whether they keep time. There may be very many stored ones, so every read here is bounded."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum, auto

from django.db.models import Q, QuerySet
from django.db.models.functions import Lower

from queueops.fields import SECOND, to_micros
from queueops.models import Job, SchedulePause, StoredSchedule
from queueops.models.schedules import DECLARED, TABLES, AnySchedule
from queueops.rules.timing import MISSED_AFTER
from queueops.store import db, declarations

CAP = 1000
_IS_REFUSED = Q(refused_at__gt=0)  # as a range, which every database reads from the index


class Show(StrEnum):
    DECLARED = auto()
    STORED = auto()
    PAUSED = auto()
    TROUBLED = auto()  # missed or refused


@dataclass(frozen=True)
class ScheduleStatus:
    schedule: AnySchedule
    last_job: Job | None
    missed: bool
    pause: SchedulePause | None
    skips_overlap: bool
    has_worker: bool  # a live worker could fire it, as far as the workers say
    lacks_task: bool  # there are live workers, and none could


@dataclass(frozen=True)
class Trouble:
    """Some schedules that have the same thing wrong with them."""

    oldest: AnySchedule
    count: int
    capped: bool
    since: datetime
    latest: datetime


@dataclass(frozen=True)
class Page:
    statuses: list[ScheduleStatus]
    more_after: str | None  # the last name, if there is a next page


def missed(now: datetime) -> Trouble | None:
    return _trouble("next_at", _is_missed(now))


def refused() -> Trouble | None:
    return _trouble("refused_at", _IS_REFUSED)


def page(
    now: datetime, size: int, *, after: str = "", text: str = "", task: str = "", show: Show | None = None
) -> Page:
    """By name. ``text`` is looked for in names and tasks, and never in arguments, which may hold secrets."""
    found: list[AnySchedule] = []
    of_one_kind = DECLARED if show is Show.DECLARED else (StoredSchedule,)
    for table in of_one_kind if show in (Show.DECLARED, Show.STORED) else TABLES:
        name = "name" if table.stored else "task"
        rows = db.rows(table).filter(**{f"{name}__gt": after}, **({"task": task} if task else {}))
        if show is Show.PAUSED:
            rows = rows.filter(**{f"{name}__in": db.rows(SchedulePause).filter(stored=table.stored).values("name")})
        if show is Show.TROUBLED:
            rows = rows.filter(_is_missed(now) | _IS_REFUSED)
        found += _containing(rows, name, text).order_by(name)[: size + 1]
    found.sort(key=lambda row: row.name)
    # A declared and a stored schedule may share a name, and the next page begins after that name.
    shown = [row for row in found if row.name <= found[:size][-1].name]
    return Page(statuses(shown, now), shown[-1].name if len(found) > len(shown) else None)


def of_task(task: str, now: datetime, most: int) -> tuple[list[ScheduleStatus], bool]:
    """Its own schedule first, and whether there are more than ``most`` stored ones."""
    own, stored = (page(now, most, task=task, show=show) for show in (Show.DECLARED, Show.STORED))
    return own.statuses + stored.statuses, stored.more_after is not None


def statuses(rows: Sequence[AnySchedule], now: datetime) -> list[ScheduleStatus]:
    if not rows:
        return []
    last_jobs = db.rows(Job).only("state", "reason").in_bulk([row.last_job_id for row in rows if row.last_job_id])
    named = db.rows(SchedulePause).filter(name__in=[row.name for row in rows])
    pauses = {(pause.stored, pause.name): pause for pause in named}
    live = [each.tasks for each in declarations.of_live_workers()]
    found = []
    for row in rows:
        declared = [tasks[row.task] for tasks in live if tasks and row.task in tasks]
        if isinstance(row, StoredSchedule):
            overlap = row.overlap
        else:
            declared = [options for options in declared if options.keys() & {"cron", "every"}]
            overlap = declared[0].get("overlap", "allow") if declared else "allow"
        pause = pauses.get((row.stored, row.name))
        late = to_micros(row.next_at) < _missed_before(now) and not pause
        has_worker = bool(declared) or None in live
        last_job, lacks_task = last_jobs.get(row.last_job_id), bool(live) and not has_worker
        found.append(ScheduleStatus(row, last_job, late, pause, overlap == "skip", has_worker, lacks_task))
    return found


def _missed_before(now: datetime) -> int:
    return to_micros(now) - round(MISSED_AFTER.total_seconds() * SECOND)


def _is_missed(now: datetime) -> Q:
    return Q(next_at__lt=_missed_before(now))


def _trouble(column: str, test: Q) -> Trouble | None:
    firsts: list[AnySchedule] = []
    lasts: list[datetime] = []
    count = 0
    for table in TABLES:
        rows = db.rows(table).filter(test)
        if not table.stored:  # A worker of an earlier release may have given a paused one a next tick.
            rows = rows.exclude(task__in=db.rows(SchedulePause).filter(stored=False).values("name"))
        if first := rows.order_by(column).first():
            firsts.append(first)
            lasts += rows.order_by(f"-{column}").values_list(column, flat=True)[:1] or [getattr(first, column)]
            count += rows[:CAP].count() or 1
    if not firsts:
        return None
    oldest = min(firsts, key=lambda row: getattr(row, column))
    return Trouble(oldest, min(count, CAP), count >= CAP, getattr(oldest, column), max(lasts))


def _containing(rows: QuerySet[AnySchedule], name: str, text: str) -> QuerySet[AnySchedule]:
    """Not ``icontains``, which on MySQL follows these columns' exact collation."""
    if not text:
        return rows
    test = Q(task__contains=text) | Q(**{f"{name}__contains": text})
    test |= Q(lower_task__contains=text.lower()) | Q(lower_name__contains=text.lower())
    rows = rows.alias(lower_task=Lower("task"), lower_name=Lower(name))
    return rows.filter(test)
