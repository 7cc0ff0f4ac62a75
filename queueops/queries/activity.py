"""How each queue and each task is doing: what waits, and how fast it is being worked off."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime

from django.db.models import F, Min, Sum

from queueops.display import words
from queueops.models import Rollup
from queueops.queries import counts as census
from queueops.queries.rollups import Period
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
    oldest_wait: float | None = None
    completed: int = 0
    failed: int = 0
    rate: float = 0  # jobs that left for good, per second, lately

    @property
    def failure_rate(self) -> float | None:
        return self.failed / (self.completed + self.failed) if self.completed + self.failed else None

    @property
    def drain(self) -> str:
        """At the recent rate, if nothing more arrived."""
        if not self.backlog:
            return ""
        if not self.rate:
            return "not draining"
        return f"{'over' if 'backlog' in self.capped else 'about'} {words.span(max(self.backlog / self.rate, 1))}"


def read(period: Period, now: datetime, states: Iterable[State]) -> dict[tuple[str, str], Activity]:
    """For each queue and task: its jobs in ``states`` now, and its outcomes over the period."""
    found: defaultdict[tuple[str, str], Activity] = defaultdict(Activity)
    for group in census.groups(states, budget=_BUDGET):
        traffic, field = found[group.queue, group.task], "backlog" if group.state in BACKLOG else group.state.value
        setattr(traffic, field, getattr(traffic, field) + group.count)
        if group.capped:
            traffic.capped |= {field}
        if group.state in BACKLOG:
            traffic.oldest_wait = max(traffic.oldest_wait or 0, words.between(group.since, now))

    outcomes = period.rollups(now).values_list("queue", "task")
    failed = Sum(F("retried") + F("dead") + F("quarantined"))
    for queue, task, completed, failures in outcomes.annotate(good=Sum("completed"), bad=failed):
        found[queue, task].completed, found[queue, task].failed = int(completed), int(failures)

    recent = _RECENT.rollups(now).values_list("queue", "task")
    left = Sum(F("completed") + F("dead") + F("quarantined") + F("cancelled"))
    for queue, task, count, first in recent.annotate(left=left, first=Min("start")):
        found[queue, task].rate = int(count) / max(words.between(first, now), 1)
    found.pop(("", ""), None)
    return dict(found)


def summed(traffic: dict[tuple[str, str], Activity], by: Callable[[str, str], str]) -> dict[str, Activity]:
    sums: dict[str, Activity] = {}
    for names, part in traffic.items():
        total = sums.setdefault(by(*names), Activity(by(*names)))
        for field in ("backlog", "running", "scheduled", "completed", "failed", "rate"):
            setattr(total, field, getattr(total, field) + getattr(part, field))
        total.capped |= part.capped
        if part.oldest_wait is not None:
            total.oldest_wait = max(total.oldest_wait or 0, part.oldest_wait)
    return dict(sorted(sums.items()))


def overdue_queues() -> set[str]:
    """Queues with scheduled jobs that have fallen due. Only a worker moves those on, so without one they stay put."""
    with db.read() as tx:
        due = f"state = 'scheduled' AND run_after <= {tx.now} ORDER BY run_after LIMIT 200"
        return {queue for (queue,) in tx.fetch(f"SELECT queue FROM {tx.jobs('scheduled')} WHERE {due}")}
