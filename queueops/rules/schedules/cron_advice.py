"""Cron expressions that are valid, but do not do what they seem to. They are refused where they are given."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from queueops.exceptions import InvalidJob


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
    """``expression`` is valid."""
    parts = expression.split()
    if len(parts) < 5:  # an alias
        return
    steps = [advice for position in range(-len(parts), 0) for advice in _uneven_step(parts, position)]
    if found := [*steps, *_step_under_a_star(parts), *_either_day(parts)]:
        raise InvalidJob(f"cron {expression!r} does not do what it seems to. {found[0]}")


def _uneven_step(parts: list[str], position: int) -> Iterator[str]:
    field = _FIELDS[position]
    if position in (_DAY, _WEEKDAY) and "*" not in (parts[_DAY], parts[_WEEKDAY]):
        return  # here a leading star is the way to ask that both fields match
    terms = parts[position].split(",")
    for term in terms:
        if not (match := _STEP.fullmatch(term)):
            continue
        start, step = int(match["start"] or field.first), int(match["step"])
        size = field.last - field.first + 1
        if match["end"]:  # whoever writes a range means it to start over
            misleads = step > size
        elif position == _DAY:
            misleads = step > 1
        else:
            misleads = size % step != 0
        if misleads:
            values = range(start, int(match["end"] or field.last) + 1, step) or range(start, start + 1)
            listed = ",".join(map(str, values))
            kept = _with(parts, {position: ",".join(listed if each == term else each for each in terms)})
            yield (
                f"{term!r} is not every {step} {field.unit}s: a step starts over each {field.within}, so it matches "
                f"only {field.unit} {listed}. {_even_gaps(parts, position, step)} For just those, write {kept!r}."
            )


def _even_gaps(parts: list[str], position: int, step: int) -> str:
    seconds = {_SECOND: 1, _MINUTE: 60, _HOUR: 3600, _DAY: 86400}.get(position)
    is_unrestricted = parts[position:] == [f"*/{step}", *["*"] * (-position - 1)]
    if seconds and is_unrestricted:
        return f"For even gaps, give every={step * seconds} in place of cron."
    return "For even gaps, run it more often and have the task return early when it is not due."


def _step_under_a_star(parts: list[str]) -> Iterator[str]:
    for position in range(1 - len(parts), _DAY):
        if parts[position - 1] == "*" and re.fullmatch(r"\*/\d+", parts[position]) and int(parts[position][2:]) > 1:
            small, large = _FIELDS[position - 1].unit, _FIELDS[position].unit
            yield (
                f"It fires every {small} of each {large} that {parts[position]!r} matches. "
                f"For once in each, write {_with(parts, {position - 1: '0'})!r}. For all of them, write "
                f"{_with(parts, {position - 1: '0-59'})!r}."
            )


def _either_day(parts: list[str]) -> Iterator[str]:
    day, weekday = parts[_DAY], parts[_WEEKDAY]
    if day.startswith("*") or weekday.startswith("*"):
        return
    if day in _WEEKS and re.fullmatch(r"\d|[A-Za-z]{3}", weekday):
        both = f"write {_with(parts, {_DAY: '*', _WEEKDAY: f'{weekday}#{_WEEKS[day]}'})!r}"
    else:
        both = f"write {_with(parts, {_WEEKDAY: '*'})!r} and test the weekday in the task"
    yield (
        f"It fires when the day of the month is {day} and also whenever the weekday is {weekday}. Celery would ask "
        "for both at once. "
        f"For both at once, {both}. For either, make one schedule with {_with(parts, {_WEEKDAY: '*'})!r} and one with "
        f"{_with(parts, {_DAY: '*'})!r}."
    )


def _with(parts: list[str], changes: dict[int, str]) -> str:
    return " ".join(changes.get(position, parts[position]) for position in range(-len(parts), 0))
