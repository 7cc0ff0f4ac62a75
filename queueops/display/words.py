"""Numbers and times as a person would say them."""

from datetime import datetime

from django.utils import timezone

from queueops.queries.clock import seconds_between

_JOINERS = "\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}"  # Emoji and some scripts need these, and they move nothing.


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
    if whole < 600:
        return _in_two_units(round(whole, -1), 60, "min", "s")
    if (minutes := round(whole / 60)) < 60:
        return f"{minutes} min"
    if minutes < 48 * 60:
        return _in_two_units(minutes, 60, "h", "min")
    return _in_two_units(round(minutes / 60), 24, "days", "h")


def _in_two_units(number: int, size: int, large: str, small: str) -> str:
    whole, rest = divmod(number, size)
    return f"{whole:,} {large} {rest} {small}" if rest else f"{whole:,} {large}"


def relative(moment: datetime, now: datetime) -> str:
    seconds = seconds_between(now, moment)
    if abs(seconds) < 1:
        return "just now" if seconds <= 0 else "in 1 s"
    if seconds > 0:
        return f"in {span(seconds)}"
    # From three of a unit on, what is past is given in that unit alone, which keeps a list easy to scan.
    unit = next((unit for unit in (86400, 3600, 60) if -seconds >= 3 * unit), 1)
    return f"{span(round(-seconds / unit) * unit)} ago"


def ago(moment: datetime, now: datetime) -> str:
    """For what has happened. That may have been a moment after ``now`` was read."""
    return relative(moment, now) if seconds_between(moment, now) > 0 else "just now"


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


def share_done(done: float, total: float | None) -> str:
    """A job's progress, to two decimals or, below 1, to two digits."""
    numbers = (done, total) if total else (done,)
    return " of ".join(f"{n:.2g}" if abs(n) < 1 else f"{round(n, 2):,}".removesuffix(".0") for n in numbers)


def worker_name(actor: str) -> str:
    """A worker's id without its random part."""
    return actor.rpartition(":")[0] or actor


def printable(text: str) -> str:
    """With no character that could break a line or reverse the words after it."""
    return "".join(each if each.isprintable() or each in _JOINERS else ascii(each)[1:-1] for each in text)
