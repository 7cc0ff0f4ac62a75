"""How each queue and each task is doing: what waits, and how fast it is being worked off."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from django.db.models import F, Min, Sum

from queueops.models import Rollup
from queueops.queries.clock import seconds_between
from queueops.queries.figures import counts, oldest_wait, rollups
from queueops.queries.figures.groups import QueueTask
from queueops.queries.figures.rollups import FAILED, Period
from queueops.queries.flow import pace
from queueops.queries.snapshot import Snapshot
from queueops.rules.states import State
from queueops.store import db

BACKLOG = (State.READY, State.BLOCKED)
_RECENT = Period("5 minutes", Rollup.MINUTE, 60, 6)
_OVER_THE_PERIOD = {
    "completed": F("completed"),
    "failed": FAILED,
    "timed": F("completed") + FAILED + F("snoozed") + F("cancelled") - F("untimed"),
    "wait_seconds": F("wait_seconds"),
    "run_seconds": F("run_seconds"),
}


@dataclass
class Activity:
    name: str = ""
    backlog: int = 0  # ready, blocked, or due and still scheduled
    running: int = 0
    scheduled: int = 0  # delayed or retrying
    suspended: int = 0
    capped: frozenset[str] = frozenset()  # which of those four are "at least"
    oldest_wait: float | None = None  # see queries.figures.oldest_wait
    stalled: bool = False  # some of the backlog is in a queue where no job can start, or none has ended lately
    completed: int = 0
    failed: int = 0  # attempts
    timed: int = 0  # the attempts that the next two are sums over
    wait_seconds: float = 0.0
    run_seconds: float = 0.0
    rate: float = 0  # jobs that left for good, per second, lately
    # Jobs that a line or a rate holds go at their own task's pace, however fast the others go.
    held_seconds: float = 0  # at that task's recent rate
    least_seconds: float = 0  # that a declared rate or a delayed head needs for them
    may_be_longer: bool = False  # than those two say

    def count(self, field: str, number: int, capped: bool) -> None:
        setattr(self, field, getattr(self, field) + number)
        if capped:
            self.capped |= {field}

    @property
    def mean_wait(self) -> float | None:
        return self.wait_seconds / self.timed if self.timed else None

    @property
    def mean_run(self) -> float | None:
        return self.run_seconds / self.timed if self.timed else None

    @property
    def failure_rate(self) -> float | None:
        ended = self.completed + self.failed
        return self.failed / ended if ended else None

    @property
    def seconds_to_drain(self) -> float | None:
        """How long the backlog needs at the recent rate, if nothing more arrives. None if it is not draining."""
        if self.stalled or not (self.rate or self.least_seconds):
            return None
        at_recent_rate = self.backlog / self.rate if self.rate else 0
        return max(at_recent_rate, self.held_seconds, self.least_seconds)


@dataclass(frozen=True)
class Report:
    parts: dict[QueueTask, Activity]

    def by_queue(self) -> dict[str, Activity]:
        return self._summed(lambda names: names.queue)

    def by_task(self) -> dict[str, Activity]:
        return self._summed(lambda names: names.task)

    def total(self) -> Activity:
        return self._summed(lambda names: "").get("", Activity())

    def _summed(self, name_of: Callable[[QueueTask], str]) -> dict[str, Activity]:
        sums: dict[str, Activity] = {}
        for names, part in self.parts.items():
            name = name_of(names)
            total = sums.setdefault(name, Activity(name))
            for field in ("backlog", "running", "scheduled", "suspended", "rate", *_OVER_THE_PERIOD):
                setattr(total, field, getattr(total, field) + getattr(part, field))
            total.capped |= part.capped
            total.stalled |= part.stalled
            total.may_be_longer |= part.may_be_longer
            total.held_seconds = max(total.held_seconds, part.held_seconds)
            total.least_seconds = max(total.least_seconds, part.least_seconds)
            if part.oldest_wait is not None:
                total.oldest_wait = max(total.oldest_wait or 0, part.oldest_wait)
        return dict(sorted(sums.items()))


def read(snapshot: Snapshot, period: Period, *, count_scheduled: bool = False, task: str = "") -> Report:
    """The jobs that wait or run now, and the outcomes over the period. Of one task, or of all."""
    found: defaultdict[QueueTask, Activity] = defaultdict(Activity)
    with db.read():
        counted = counts.by_group([*BACKLOG, State.RUNNING], budget=counts.BUDGET, task=task)
        if count_scheduled:  # on a budget of their own, so that the backlog is the same on every page
            counted += counts.by_group([State.SCHEDULED, State.SUSPENDED], budget=counts.BUDGET)
        overdue = oldest_wait.overdue(snapshot.now)
        paces = pace.read(counted, snapshot.now)
    for each in counted:
        state = each.group.state
        field = "backlog" if state in BACKLOG else state.value
        found[each.group.names].count(field, each.count, each.capped)
    for names, due in overdue.items():
        found[names].count("backlog", due.number, due.capped)
    for names, wait in oldest_wait.by_task((each.group for each in counted), overdue, snapshot.now).items():
        found[names].oldest_wait = wait
    rollups.catch_up(snapshot)
    _add_outcomes(found, snapshot.now, period, task)
    _add_recent_rates(found, snapshot.now)
    found.pop(QueueTask("", ""), None)  # the rollup that sums up the others
    _add_paces(found, snapshot, paces)
    return Report({names: part for names, part in found.items() if task in ("", names.task)})


def _add_outcomes(found: defaultdict[QueueTask, Activity], now: datetime, period: Period, task: str) -> None:
    only = {"task": task} if task else {}
    outcomes = period.rollups(now).filter(**only).values_list("queue", "task")
    summed = {f"all_{name}": Sum(column) for name, column in _OVER_THE_PERIOD.items()}
    for queue, of_task, *sums in outcomes.annotate(**summed):
        part = found[QueueTask(queue, of_task)]
        for name, value in zip(_OVER_THE_PERIOD, sums, strict=True):
            number_type = type(getattr(part, name))  # A server sums integers as decimals.
            setattr(part, name, number_type(value))


def _add_recent_rates(found: defaultdict[QueueTask, Activity], now: datetime) -> None:
    recent = _RECENT.rollups(now).values_list("queue", "task")
    left = Sum(F("completed") + F("dead") + F("quarantined") + F("cancelled"))
    for queue, task, count, first in recent.annotate(left=left, first=Min("start")):
        found[QueueTask(queue, task)].rate = int(count) / max(seconds_between(first, now), 1)


def _add_paces(found: defaultdict[QueueTask, Activity], snapshot: Snapshot, paces: dict[QueueTask, pace.Pace]) -> None:
    """Whether each backlog is moving, and how long flow control will hold it."""
    with_recent_ends = {names.queue for names, part in found.items() if part.rate}
    moving = {queue for queue in with_recent_ends if not snapshot.is_stalled(queue)}
    for names, part in found.items():
        part.stalled = bool(part.backlog) and names.queue not in moving
    for names, slowed in paces.items():
        part = found[names]
        part.held_seconds = slowed.held / part.rate if part.rate else 0
        part.least_seconds = slowed.least_seconds
        part.may_be_longer = slowed.may_be_longer
        # A slow rate is draining although no job has ended lately.
        part.stalled = slowed.stuck or snapshot.is_stalled(names.queue) or not (part.rate or part.least_seconds)
