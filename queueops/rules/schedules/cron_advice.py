"""Refuse cron expressions that are valid, but do not do what they seem to, at the place where they are given."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from queueops.exceptions import InvalidJob
from queueops.rules.schedules.cron import BOTH


class _Field(NamedTuple):
    unit: str
    first: int
    last: int
    within: str


_FIELDS = (
    _Field("second", 0, 59, "minute"),
    _Field("minute", 0, 59, "hour"),
    _Field("hour", 0, 23, "day"),
    _Field("day", 1, 31, "month"),
    _Field("month", 1, 12, "year"),
    _Field("weekday", 0, 6, "week"),
)
_SECOND, _MINUTE, _HOUR, _DAY, _MONTH, _WEEKDAY = range(-6, 0)  # from the end, since the seconds may be left out
_STEP = re.compile(r"(?:\*|(?P<start>\d+)(?:-(?P<end>\d+))?)/(?P<step>\d+)")
_WEEKS = {"1-7": 1, "8-14": 2, "15-21": 3, "22-28": 4, "29-31": 5}


def refuse_if_misleading(expression: str) -> None:
    """Raise ``InvalidJob`` with advice on what to write instead. ``expression`` must be valid cron."""
    parts = expression.split()
    if len(parts) < 5:  # an alias
        return
    advice: list[str] = []
    for position in range(-len(parts), 0):
        advice += _uneven_step(parts, position)
    advice += _step_under_a_star(parts)
    advice += _either_day(parts)
    if advice:
        raise InvalidJob(f"cron {expression!r} does not do what it seems to. {advice[0]}")


def _uneven_step(parts: list[str], position: int) -> Iterator[str]:
    """Advice on a step such as ``*/7``, which starts over each hour and so leaves uneven gaps."""
    field = _FIELDS[position]
    if position in (_DAY, _WEEKDAY) and "*" not in (parts[_DAY], parts[_WEEKDAY]):
        return  # here a leading star is the way to ask that both fields match
    terms = parts[position].split(",")
    for term in terms:
        match = _STEP.fullmatch(term)
        if not match:
            continue
        start = int(match["start"] or field.first)
        step = int(match["step"])
        size = field.last - field.first + 1
        if match["end"]:  # whoever writes a range means it to start over
            misleads = step > size
        elif position == _DAY:
            misleads = step > 1
        else:
            misleads = size % step != 0
        if misleads:
            end = int(match["end"] or field.last)
            values = range(start, end + 1, step) or [start]
            listed = ",".join(map(str, values))
            kept = _with(parts, {position: ",".join(listed if each == term else each for each in terms)})
            yield (
                f"{term!r} is not every {step} {field.unit}s: a step starts over each {field.within}, so it matches "
                f"only {field.unit} {listed}. {_even_gaps(parts, position, step)} For just those, write {kept!r}."
            )


def _even_gaps(parts: list[str], position: int, step: int) -> str:
    seconds = {_SECOND: 1, _MINUTE: 60, _HOUR: 3600, _DAY: 86400}.get(position)
    own, *larger = parts[position:]
    is_unrestricted = own == f"*/{step}" and all(part == "*" for part in larger)
    if seconds and is_unrestricted:
        return f"For even gaps, give every={step * seconds} in place of cron."
    return "For even gaps, run it more often and have the task return early when it is not due."


def _step_under_a_star(parts: list[str]) -> Iterator[str]:
    """Advice on ``* */2 * * *``, which fires every minute of every second hour."""
    for position in range(1 - len(parts), _DAY):
        part = parts[position]
        smaller = position - 1
        if parts[smaller] == "*" and re.fullmatch(r"\*/\d+", part) and int(part.removeprefix("*/")) > 1:
            once = _with(parts, {smaller: "0"})
            always = _with(parts, {smaller: "0-59"})
            yield (
                f"It fires every {_FIELDS[smaller].unit} of each {_FIELDS[position].unit} that {part!r} matches. "
                f"For once in each, write {once!r}. For all of them, write {always!r}."
            )


def _either_day(parts: list[str]) -> Iterator[str]:
    """Advice on a day of the month together with a weekday: cron fires when either matches."""
    day, weekday = parts[_DAY], parts[_WEEKDAY]
    if day.startswith("*") or weekday.startswith(("*", BOTH)):
        return
    by_day = _with(parts, {_WEEKDAY: "*"})
    by_weekday = _with(parts, {_DAY: "*"})
    if day in _WEEKS and re.fullmatch(r"\d|[A-Za-z]{3}", weekday):
        nth_weekday = _with(parts, {_DAY: "*", _WEEKDAY: f"{weekday}#{_WEEKS[day]}"})
        both = f"write {nth_weekday!r}"
    else:
        both = f"write {_with(parts, {_WEEKDAY: BOTH + weekday})!r}"
    yield (
        f"It fires when the day of the month is {day} and also whenever the weekday is {weekday}. Celery would ask "
        "for both at once. "
        f"For both at once, {both}. For either, make one schedule with {by_day!r} and one with {by_weekday!r}."
    )


def _with(parts: list[str], changes: dict[int, str]) -> str:
    """The expression, with the fields at some positions replaced."""
    return " ".join(changes.get(position, parts[position]) for position in range(-len(parts), 0))
