"""Queues whose jobs do not start. The subject of each is the queue's name."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from queueops.conf import config
from queueops.display import words
from queueops.fields import SECOND, from_micros, to_micros
from queueops.models import Pause, Rollup
from queueops.problems.base import Description, Problem, Survey
from queueops.queries.clock import seconds_between
from queueops.queries.figures import activity, groups, oldest_wait
from queueops.queries.figures.activity import Activity
from queueops.queries.figures.rollups import Period
from queueops.queries.snapshot import Snapshot
from queueops.rules.states import State

_THIS_MINUTE = Period("1 minute", Rollup.MINUTE, 60, 1)


@dataclass(frozen=True)
class UnservedQueue(Problem):
    kind = "unserved_queue"
    icon = "queues"
    wavers = True

    queue: Activity

    @classmethod
    def find(cls, survey: Survey) -> Iterator[Self]:
        for queue, since in _with_waiting_jobs(survey):
            if _is_unserved(survey.snapshot, queue.name):
                yield cls(queue, subject=queue.name, since=since, tone="bad")

    def describe(self, now: datetime) -> Description:
        title = f"No live worker serves {self.subject}"
        return Description(title, _waiting(self.queue), "workers/#unserved", "Workers")

    @classmethod
    def unmended(cls, survey: Survey, subjects: Collection[str]) -> Collection[str]:
        return survey.snapshot.pauses

    @property
    def last_grew(self) -> int:
        """Its ``since`` does not move on, because its oldest job stays until the queue is served."""
        return to_micros(self.since) if self.since else 0


@dataclass(frozen=True)
class LongWait(Problem):
    """Workers serve the queue, but a due job has waited for longer than ``MAX_WAIT``."""

    kind = "long_wait"
    icon = "queues"
    wavers = True

    queue: Activity

    @classmethod
    def find(cls, survey: Survey) -> Iterator[Self]:
        for queue, since in _with_waiting_jobs(survey):
            if _waits_too_long(survey.snapshot, queue.name, queue.oldest_wait or 0):
                yield cls(queue, subject=queue.name, since=since)

    def describe(self, now: datetime) -> Description:
        return Description(f"Jobs wait too long in {self.subject}", _waiting(self.queue), "leases/", "Leases")

    @classmethod
    def unmended(cls, survey: Survey, subjects: Collection[str]) -> Collection[str]:
        return {*survey.snapshot.pauses, *(problem.subject for problem in survey.of_kind(UnservedQueue))}


@dataclass(frozen=True)
class PausedQueue(Problem):
    kind = "paused_queue"
    icon = "pause"
    alerts = False

    pause: Pause

    @classmethod
    def find(cls, survey: Survey) -> Iterator[Self]:
        for name, pause in survey.snapshot.pauses.items():
            yield cls(pause, subject=name, since=pause.at, tone="neutral")

    def describe(self, now: datetime) -> Description:
        pause = self.pause
        detail = f"By {pause.actor or 'someone'}, {words.ago(pause.at, now)}"
        detail += f": {pause.reason}" if pause.reason else "."
        ends = f" for another {words.span(seconds_between(now, pause.until))}" if pause.until else ""
        return Description(f"Queue {pause.queue} is paused{ends}", detail, "queues/", "Queues")


def _with_waiting_jobs(survey: Survey) -> Iterator[tuple[Activity, datetime | None]]:
    """Each with the time since which its oldest job has waited."""
    if survey.by_queue is None:
        in_trouble = _any_in_trouble(survey.snapshot)
        survey.by_queue = activity.read(survey.snapshot, _THIS_MINUTE).by_queue() if in_trouble else {}
    for queue in survey.by_queue.values():
        if queue.oldest_wait is not None:
            yield queue, from_micros(to_micros(survey.now) - round(queue.oldest_wait * SECOND))
        elif queue.backlog:
            yield queue, None


def _any_in_trouble(snapshot: Snapshot) -> bool:
    """This is far cheaper than counting the backlogs."""
    oldest = {group.queue: 0.0 for group in groups.find([State.BLOCKED])} | oldest_wait.by_queue(snapshot.now)
    return any(_is_unserved(snapshot, name) or _waits_too_long(snapshot, name, wait) for name, wait in oldest.items())


def _is_unserved(snapshot: Snapshot, queue: str) -> bool:
    return queue not in snapshot.pauses and not snapshot.serving(queue)


def _waits_too_long(snapshot: Snapshot, queue: str, wait: float) -> bool:
    most = config().max_wait
    return bool(most and wait > most and queue not in snapshot.pauses and snapshot.serving(queue))


def _waiting(queue: Activity) -> str:
    if not queue.backlog:
        return f"Scheduled jobs have fallen due, the first of them {words.span(queue.oldest_wait or 0)} ago."
    oldest = "" if queue.oldest_wait is None else f", the oldest for {words.span(queue.oldest_wait)}"
    return f"{words.counted(queue.backlog, 'job', 'backlog' in queue.capped)} waiting{oldest}."
