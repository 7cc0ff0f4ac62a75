"""How each queue and each task is doing: what waits, and how fast it is being worked off."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from django.db.models import F, Min, Sum

from queueops.models import Rollup
from queueops.queries import counts, waits
from queueops.queries.clock import seconds_between
from queueops.queries.groups import QueueTask
from queueops.queries.rollups import Period
from queueops.queries.snapshot import Snapshot
from queueops.rules.states import State
from queueops.store import db

BACKLOG = (State.READY, State.BLOCKED)
_RECENT = Period("5 minutes", Rollup.MINUTE, 60, 6)
_BUDGET = 40_000  # index entries to count, at most


@dataclass
class Activity:
    name: str = ""
    backlog: int = 0
    running: int = 0
    scheduled: int = 0
    capped: frozenset[str] = frozenset()  # which of those three are "at least"
    oldest_wait: float | None = None  # see queries.waits
    stalled: bool = False  # some of the backlog is in a queue where no job can start
    completed: int = 0
    failed: int = 0
    rate: float = 0  # jobs that left for good, per second, lately

    @property
    def failure_rate(self) -> float | None:
        return self.failed / (self.completed + self.failed) if self.completed + self.failed else None

    @property
    def seconds_to_drain(self) -> float | None:
        """At the recent rate, if nothing more arrived. None if the backlog is not draining."""
        return self.backlog / self.rate if self.rate and not self.stalled else None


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
            total = sums.setdefault(name_of(names), Activity(name_of(names)))
            for field in ("backlog", "running", "scheduled", "completed", "failed", "rate"):
                setattr(total, field, getattr(total, field) + getattr(part, field))
            total.capped |= part.capped
            total.stalled |= part.stalled
            if part.oldest_wait is not None:
                total.oldest_wait = max(total.oldest_wait or 0, part.oldest_wait)
        return dict(sorted(sums.items()))


def read(snapshot: Snapshot, period: Period, *, count_scheduled: bool = False) -> Report:
    """The jobs that wait or run now, and the outcomes over the period."""
    found: defaultdict[QueueTask, Activity] = defaultdict(Activity)
    states = [*BACKLOG, State.RUNNING, *([State.SCHEDULED] if count_scheduled else [])]
    with db.read():
        counted = counts.by_group(states, budget=_BUDGET)
        oldest = waits.by_task((each.group for each in counted), snapshot.now)
    for each in counted:
        part, field = found[each.group.names], "backlog" if each.group.state in BACKLOG else each.group.state.value
        setattr(part, field, getattr(part, field) + each.count)
        if each.capped:
            part.capped |= {field}
        part.stalled = bool(part.backlog) and snapshot.is_stalled(each.group.queue)
    for names, wait in oldest.items():
        found[names].oldest_wait = wait

    outcomes = period.rollups(snapshot.now).values_list("queue", "task")
    failed = Sum(F("retried") + F("dead") + F("quarantined"))
    for queue, task, completed, failures in outcomes.annotate(good=Sum("completed"), bad=failed):
        part = found[QueueTask(queue, task)]
        part.completed, part.failed = int(completed), int(failures)

    recent = _RECENT.rollups(snapshot.now).values_list("queue", "task")
    left = Sum(F("completed") + F("dead") + F("quarantined") + F("cancelled"))
    for queue, task, count, first in recent.annotate(left=left, first=Min("start")):
        found[QueueTask(queue, task)].rate = int(count) / max(seconds_between(first, snapshot.now), 1)
    found.pop(QueueTask("", ""), None)  # the rollup that sums up the others
    return Report(dict(found))
