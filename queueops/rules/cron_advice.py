"""Cron expressions that are valid, but do not do what they seem to."""

import re
from collections.abc import Iterator
from typing import NamedTuple


class Advice(NamedTuple):
    problem: str
    remedy: str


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
_MOST_EXPRESSIONS = 4


def advice_on(expression: str) -> list[Advice]:
    """``expression`` is valid."""
    parts = expression.split()
    if len(parts) < 5:  # an alias
        return []
    steps = [advice for position in range(-len(parts), 0) for advice in _uneven_step(parts, position)]
    return [*steps, *_step_under_a_star(parts), *_either_day(parts)]


def _uneven_step(parts: list[str], position: int) -> Iterator[Advice]:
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
            yield Advice(
                f"{term!r} does not mean every {step} {field.unit}s. A step starts over each {field.within}, so it "
                f"matches only {field.unit} {listed}.",
                f"{_even_gaps(parts, position, step)}{_as_interval(parts, position, step)} "
                f"To keep it as it runs now, write {kept!r}.",
            )


def _as_interval(parts: list[str], position: int, step: int) -> str:
    seconds = {_SECOND: 1, _MINUTE: 60, _HOUR: 3600}.get(position)
    if seconds and parts[position:] == [f"*/{step}", *["*"] * (-position - 1)]:
        return f" If any time of day will do, use every={step * seconds} in place of cron."
    return ""


def _even_gaps(parts: list[str], position: int, step: int) -> str:
    field = _FIELDS[position]
    size = field.last - field.first + 1
    if position in (_SECOND, _MINUTE) and parts[position] == f"*/{step}" and parts[position + 1] == "*":
        larger = _FIELDS[position + 1].last + 1
        if size * larger % step == 0:
            ticks: dict[int, list[int]] = {}
            for tick in range(0, size * larger, step):
                ticks.setdefault(tick % size, []).append(tick // size)
            written = [
                repr(_with(parts, {position: str(small), position + 1: ",".join(map(str, large))}))
                for small, large in ticks.items()
            ]
            if step % size == 0:
                return f"Write {_with(parts, {position: '0', position + 1: f'*/{step // size}'})!r}."
            if len(written) <= _MOST_EXPRESSIONS:
                return f"For even gaps, declare one task for each of {' and '.join(written)}."
    if position == _DAY and step == 7:
        return f"For once a week, write {_with(parts, {_DAY: '*', _WEEKDAY: 'MON'})!r}."
    if position in (_DAY, _WEEKDAY) or step > size:
        return "For even gaps, run it more often and have the task return early when it is not due."
    lower = max(n for n in range(1, step) if size % n == 0)
    higher = min(n for n in range(step, size + 1) if size % n == 0)
    return f"For even gaps, use a step that divides {size}, such as {lower} or {higher}."


def _step_under_a_star(parts: list[str]) -> Iterator[Advice]:
    for position in range(1 - len(parts), _DAY):
        if parts[position - 1] == "*" and re.fullmatch(r"\*/\d+", parts[position]) and int(parts[position][2:]) > 1:
            small, large = _FIELDS[position - 1].unit, _FIELDS[position].unit
            yield Advice(
                f"It fires every {small} of each {large} that {parts[position]!r} matches.",
                f"For once in each, write {_with(parts, {position - 1: '0'})!r}. To keep it as it runs now, write "
                f"{_with(parts, {position - 1: '0-59'})!r}.",
            )


def _either_day(parts: list[str]) -> Iterator[Advice]:
    day, weekday = parts[_DAY], parts[_WEEKDAY]
    if day.startswith("*") or weekday.startswith("*"):
        return
    if day in _WEEKS and re.fullmatch(r"\d|[A-Za-z]{3}", weekday):
        both = f"write {_with(parts, {_DAY: '*', _WEEKDAY: f'{weekday}#{_WEEKS[day]}'})!r}"
    else:
        both = f"write {_with(parts, {_WEEKDAY: '*'})!r} and test the weekday in the task"
    yield Advice(
        f"It fires when the day of the month is {day} and also whenever the weekday is {weekday}. Celery would ask "
        "for both at once.",
        f"For both at once, {both}. For either, declare one task with {_with(parts, {_WEEKDAY: '*'})!r} and one with "
        f"{_with(parts, {_DAY: '*'})!r}.",
    )


def _with(parts: list[str], changes: dict[int, str]) -> str:
    return " ".join(changes.get(position, parts[position]) for position in range(-len(parts), 0))
