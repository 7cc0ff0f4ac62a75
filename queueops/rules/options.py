"""Check names, numbers and durations, wherever they come from."""

from datetime import datetime, timedelta
from typing import NamedTuple

from django.conf import settings

from queueops.exceptions import InvalidJob

MAX_SECONDS = 100 * 365 * 86400
MAX_COUNT = 2**31 - 1


class Policy(NamedTuple):
    """How a job is retried and cut off. The job's row has a copy, because recovery may not have the task's code."""

    on_crash: str
    backoff_base: float
    backoff_max: float
    timeout: float | None
    # "dead" or "discard", where retry_on or discard_on say that it is not retried.
    # "fail" is like "dead", but holds under on_crash="quarantine" too.
    on_timeout: str | None = None
    on_failure: str | None = None  # and on_cancel; see rules/failures/hooks.py


class Limit(NamedTuple):
    """At most ``size`` jobs with this ``key`` run at once."""

    key: str
    size: int


def duration(what: str, value: object, *, positive: bool = False) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise InvalidJob(f"{what} must be a number of seconds or a timedelta, not {value!r}.")
    if not 0 <= seconds <= MAX_SECONDS or (positive and seconds == 0):
        least = "more than 0 seconds" if positive else "0 seconds or more"
        raise InvalidJob(f"{what} must be {least}, and at most 100 years, not {value!r}.")
    return float(seconds)


def when(what: str, value: object) -> datetime | float:
    """A time, or a delay in seconds."""
    if not isinstance(value, datetime):
        return duration(f"{what}, if not a datetime,", value)
    if settings.USE_TZ and value.utcoffset() is None:
        raise InvalidJob(f"{what} is the naive datetime {value}; give it a time zone, as timezone.now() does.")
    if not 1 < value.year < 9999:
        raise InvalidJob(f"{what} must be between the years 2 and 9998, not {value}.")
    return value


def whole(what: str, value: object, least: int = 1, most: int = MAX_COUNT) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        span = f"of at least {least} (and at most {most:,})" if most == MAX_COUNT else f"from {least} to {most}"
        raise InvalidJob(f"{what} must be a whole number {span}, not {value!r}.")
    return int(value)


def priority(value: object) -> int:
    return whole("priority", value, -100, 100)


def name(what: str, value: object, limit: int) -> str:
    if not isinstance(value, str) or not value:
        raise InvalidJob(f"{what} must be a non-empty string, not {value!r}.")
    if len(value) > limit:
        raise InvalidJob(f"{what} has {len(value):,} characters, over the limit of {limit}: {value[:40]!r}...")
    if "\0" in value or not (value.isascii() or value.encode(errors="replace").decode() == value):
        raise InvalidJob(f"{what} holds a NUL or a lone surrogate, which databases refuse: {value!r}.")
    return str.__str__(value)


def task_name(value: object) -> str:
    return name("The task name", value, 255)


def queue_name(value: object) -> str:
    return name("The queue name", value, 100)


def exception_types(what: str, value: object) -> tuple[type[BaseException], ...]:
    kinds = tuple(value) if isinstance(value, tuple | list | set | frozenset) else (value,)
    for kind in kinds:
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            raise InvalidJob(f"{what} takes an exception class or a tuple of them, not {kind!r}.")
    return kinds


def queue_name_warning(queue: str) -> str | None:
    """A warning if ``runworker --queues`` cannot name the queue.

    Such a name is not refused, because a worker that serves every queue runs its jobs.
    """
    if "," not in queue and queue == queue.strip():
        return None
    return (
        f"`runworker --queues` cannot name the queue {queue!r}, because it splits at commas and drops the spaces "
        "around each name. Only a worker that serves every queue runs its jobs."
    )
