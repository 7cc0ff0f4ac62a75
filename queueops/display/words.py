"""Numbers and times as a person would say them."""

from datetime import datetime

from django.utils import timezone

from queueops.queries.clock import seconds_between


def duration(seconds: float) -> str:
    seconds = max(seconds, 0)
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"
    return f"{round(seconds, 1):g} s" if seconds < 10 else span(seconds)


def span(seconds: float) -> str:
    """Like ``duration``, for things where less than a second does not matter."""
    whole = max(round(seconds), 0)
    if whole < 90:
        return f"{whole} s"
    if whole < 90 * 60:
        return f"{round(whole / 60)} min"
    return f"{round(whole / 3600)} h" if whole < 48 * 3600 else f"{round(whole / 86400)} days"


def relative(moment: datetime, now: datetime) -> str:
    seconds = seconds_between(now, moment)
    if abs(seconds) < 1:
        return "just now" if seconds <= 0 else "in 1 s"
    return f"in {span(seconds)}" if seconds > 0 else f"{span(-seconds)} ago"


def local(moment: datetime) -> datetime:
    """In the active time zone."""
    aware = moment if timezone.is_aware(moment) else timezone.make_aware(moment, timezone.get_default_timezone())
    return timezone.localtime(aware)


def compact(number: int) -> str:
    for size, unit in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if number >= size:
            return f"{number // size if number >= 10 * size else number * 10 // size / 10:g}{unit}"
    return str(number)


def counted(number: int, noun: str, capped: bool = False) -> str:
    return f"{number:,}{'+' * capped} {noun}{'s' * (number != 1)}"


def worker_name(actor: str) -> str:
    """A worker's id without its random part."""
    return actor.rpartition(":")[0] or actor
