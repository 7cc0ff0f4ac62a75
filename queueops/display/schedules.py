"""Schedules in words."""

from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from queueops.display import words
from queueops.display.jobs import payloads
from queueops.fields import to_micros, utc
from queueops.models import Schedule
from queueops.models.schedules import Refused
from queueops.queries.schedules import ScheduleStatus, Trouble
from queueops.recurring.definitions import mask_of
from queueops.rules.schedules import timing
from queueops.rules.schedules.cron import Cron
from queueops.rules.schedules.timing import Timing
from queueops.rules.secrets.masks import MASKED

_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))


@dataclass(frozen=True)
class Line:
    status: ScheduleStatus
    when: str
    cron: Cron | None
    arguments: str  # masked
    sought: str  # the search that finds the jobs with these arguments, if there is one
    next_run: str  # in the schedule's own zone
    trouble: str


def line(status: ScheduleStatus) -> Line:
    row, when = status.schedule, status.schedule.timing
    arguments = payloads.as_call(mask_of(row)) if row.stored else ""
    # A search cannot match a secret, so it is for the arguments before the first one.
    whole = arguments.partition(MASKED)[0].rpartition(", ")[0] if MASKED in arguments else arguments
    return Line(
        status,
        in_words(when),
        when if isinstance(when, Cron) else None,
        arguments,
        f"{whole}," if 0 < len(whole) < payloads.LINE else "",  # The comma ends the last value, or 7 would find 70.
        in_own_zone(row.next_at, when) if row.next_at else "",
        _trouble(status),
    )


def meta_of(row: Schedule) -> str:
    return payloads.readable(meta) if (meta := mask_of(row).meta) else ""


def in_words(when: Timing) -> str:
    if isinstance(when, Cron):
        return when.in_words() if timing.is_readable(when) else "At times that this server cannot work out"
    for unit, size in _UNITS:
        if when.seconds % size == 0:
            return f"Every {unit if when.seconds == size else words.counted(int(when.seconds // size), unit)}"
    return str(when).capitalize()


def in_own_zone(moment: datetime, when: Timing) -> str:
    """An interval has no zone, so its times are in the active one."""
    shown = words.local(moment)
    if isinstance(when, Cron) and timing.is_readable(when):
        shown = shown.astimezone(ZoneInfo(when.timezone))
    return f"{shown:%a %d %b %Y, %H:%M:%S %Z}"


def next_runs(when: Timing, now: datetime, count: int, due: datetime | None = None) -> list[datetime]:
    """``due`` is the next tick of a schedule that keeps its timing."""
    start = utc(to_micros(now))
    runs = [timing.following(when, utc(to_micros(due or now)), start)]
    while len(runs) < count:
        runs.append(when.next_after(runs[-1]))
    return runs


def names(trouble: Trouble) -> str:
    more = f" and {trouble.count - 1:,}{'+' * trouble.capped} more" if trouble.count > 1 else ""
    return f"{trouble.oldest.name}{more}"


def why_refused(row: Schedule) -> str:
    """Without the error's own words, which can hold a payload's data."""
    if row.refused == Refused.UNKNOWN_TASK:
        return f"No running worker had the task {row.task}."
    return "Its job could not be enqueued."


def why_missed(row: Schedule) -> str:
    return f"no running worker {'has fired it' if row.stored else 'declares it'}"


def _trouble(status: ScheduleStatus) -> str:
    row = status.schedule
    if row.undeclared_at:
        retires = in_own_zone(row.undeclared_at + timing.RETIRE_AFTER, row.timing)
        undeclared = f"No running worker declares it. Unless one does by {retires}, it is retired."
        return f"Missed. {undeclared}" if status.missed else undeclared
    if status.missed and not row.stored:
        return f"Missed: {why_missed(row)}. The first that does will run it once."
    if status.missed and status.has_worker:
        return "Missed: workers have its task, but an open transaction holds the schedule, or they lack its time zone."
    if status.missed:
        return f"Missed: no running worker has the task {row.task}."
    if row.refused:
        return f"Its last tick made no job. {row.error or why_refused(row)}"
    if row.stored and status.lacks_task:
        return f"No running worker has the task {row.task}."
    return ""
