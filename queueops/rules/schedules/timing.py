"""When a recurring job is due: the options `cron`, `timezone`, `every` and `overlap`."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from django.conf import settings

from queueops.exceptions import InvalidJob
from queueops.rules import options
from queueops.rules.schedules.cron import Cron
from queueops.rules.schedules.cron_advice import refuse_if_misleading

SHORTEST = 1  # seconds between two ticks
MISSED_AFTER = timedelta(minutes=1)
RETIRE_AFTER = timedelta(hours=1)  # without a worker that declares it: long enough for a deploy to be rolled back

Overlap = Literal["allow", "skip"]


@dataclass(frozen=True)
class Every:
    seconds: float

    def __str__(self) -> str:
        return f"every {self.seconds:,.6f}".rstrip("0").removesuffix(".") + " s"

    def next_after(self, moment: datetime) -> datetime:
        return moment.astimezone(UTC) + timedelta(seconds=self.seconds)


Timing = Cron | Every


def checked(given: Mapping[str, Any]) -> dict[str, Any]:
    """The timing options among ``given``, in their stored form. Empty if there is no schedule."""
    found: dict[str, Any] = {}
    if "cron" in given:
        found["cron"] = options.name("cron", given["cron"], 255)
    if "timezone" in given:
        found["timezone"] = options.name("timezone", str(given["timezone"]), 64)
    if "every" in given:
        found["every"] = options.duration("every", given["every"])
        if found["every"] < SHORTEST:
            raise InvalidJob(f"every must be at least {SHORTEST} second, not {given['every']!r}.")
    if "cron" in found and "every" in found:
        raise InvalidJob("cron and every each say when to run; give only one of them.")
    if "timezone" in found and "cron" not in found:
        raise InvalidJob("timezone says how to read cron, but there is no cron.")
    if "cron" in found:
        Cron(found["cron"], found.get("timezone", "UTC")).check()
        refuse_if_misleading(found["cron"])
    if "overlap" in given:
        if given["overlap"] not in ("allow", "skip"):
            raise InvalidJob(f"overlap must be 'allow' or 'skip', not {given['overlap']!r}.")
        if not found:
            raise InvalidJob("overlap says what a schedule does with a tick, but there is no cron and no every.")
        found["overlap"] = given["overlap"]
    return found


def of(given: Mapping[str, Any]) -> Timing | None:
    """The timing that some checked options describe, such as a task's."""
    if "cron" in given:
        return Cron(given["cron"], given.get("timezone") or settings.TIME_ZONE or "UTC")
    return Every(given["every"]) if "every" in given else None


def as_options(timing: Timing) -> dict[str, Any]:
    if isinstance(timing, Every):
        return {"every": timing.seconds}
    return {"cron": timing.expression, "timezone": timing.timezone}


@functools.lru_cache(maxsize=4096)
def is_readable(timing: Timing) -> bool:
    """Whether this machine can compute the ticks. It may lack a time zone that the storing machine had."""
    try:
        if isinstance(timing, Cron):
            timing.check()
    except InvalidJob:
        return False
    return True


def following(timing: Timing, due: datetime, now: datetime) -> datetime:
    """The first tick after ``now``. An interval counts from the tick that was ``due``, so that it does not drift."""
    if isinstance(timing, Cron):
        return timing.next_after(now)
    step = timedelta(seconds=timing.seconds)
    steps_passed = (now - due) // step
    return due + (steps_passed + 1) * step


def last_tick(timing: Timing, due: datetime, now: datetime) -> datetime:
    """The last of the ticks from ``due`` until ``now``, which is the one that a late job stands for."""
    if isinstance(timing, Every):
        return following(timing, due, now) - timedelta(seconds=timing.seconds)
    # A binary search, because millions of ticks may have been missed. No tick lies between `bound` and `now`.
    tick = due
    bound = now
    while timing.next_after(tick) <= now:
        middle = tick + (bound - tick) / 2
        later = timing.next_after(middle)
        if later <= now:
            tick = later
        else:
            bound = middle
    return tick
