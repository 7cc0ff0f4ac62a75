"""Lines whose head holds up the jobs behind it. They are one problem, however many they are."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from queueops.conf import config
from queueops.display import flow, words
from queueops.fields import from_micros
from queueops.problems.base import Description, Problem, Survey
from queueops.queries.clock import seconds_between
from queueops.queries.flow import lines
from queueops.queries.flow.lines import Stalled


@dataclass(frozen=True)
class StalledLines(Problem):
    """The head is dead or quarantined."""

    kind = "stalled_lines"
    icon = "held"

    lines: Stalled

    @classmethod
    def find(cls, survey: Survey) -> Iterator[Self]:
        if found := lines.stopped():
            yield cls(found, since=from_micros(found.since), latest=from_micros(found.latest), tone="bad")

    def describe(self, now: datetime) -> Description:
        # Where the count has stopped, a later one may not have been looked at.
        which = "The latest found" if self.lines.capped else "The latest"
        latest = self.lines.latest_head
        more = f" {which} is behind job {latest.id} of {latest.task}, which is {latest.state}."
        advice = " Requeue or cancel the head of each."
        return _describe(self.lines, "stalled", f"is {self.lines.head.state}", more + advice)


@dataclass(frozen=True)
class DelayedLines(Problem):
    """The head is scheduled further ahead than ``MAX_WAIT``, and jobs behind it are due."""

    kind = "delayed_lines"
    icon = "held"
    alerts = False
    wavers = True

    lines: Stalled

    @classmethod
    def find(cls, survey: Survey) -> Iterator[Self]:
        most = config().max_wait
        if most and (found := lines.delayed(survey.now, most)):
            yield cls(found, since=from_micros(found.since), tone="scheduled")

    def describe(self, now: datetime) -> Description:
        head = self.lines.head
        if head.suspended:
            return _describe(self.lines, "held up", "is suspended")
        return _describe(self.lines, "held up", f"is not due for {words.span(seconds_between(now, head.run_after))}")


def _describe(found: Stalled, trouble: str, head_is: str, if_several: str = "") -> Description:
    head, behind = found.head, words.counted(found.behind.number, "job", found.behind.capped)
    value = f"{'That' if found.count == 1 else 'The oldest'} is the line for “{flow.line_value(head)}”."
    waiting = f"{behind} {'waits' if found.behind.number == 1 else 'wait'}"
    if found.count == 1:
        title = f"A line of {head.task} is {trouble}: job {head.id} {head_is}"
        detail = f"{waiting} until it has completed or is cancelled."
        if found.capped:
            detail += " There may be more such lines."
        return Description(title, detail, f"jobs/{head.id}/", "Job", value)
    title = f"{words.counted(found.count, 'line', found.capped)} are {trouble}"
    detail = f"In the oldest, {waiting} behind job {head.id} of {head.task}, which {head_is}.{if_several}"
    return Description(title, detail, "held/", "Held", value)
