"""What needs a person, most urgent first."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from queueops.conf import config
from queueops.models import Audit, Pause, Schedule
from queueops.queries import causes, leases, schedules, workers
from queueops.queries.activity import Activity
from queueops.queries.causes import CauseGroup
from queueops.queries.snapshot import CAP, Snapshot
from queueops.queries.workers import JudgedWorker
from queueops.rules.states import State

NEW_FOR = timedelta(hours=1)  # how long a cause of failure counts as new
LOST_FOR = timedelta(minutes=15)  # how long a worker's death stays on the list
_MOST_NEW_CAUSES = 3  # among the dead letters, and again among the retrying jobs


@dataclass(frozen=True)
class UnservedQueue:
    queue: Activity


@dataclass(frozen=True)
class LongWait:
    """Workers serve the queue, but a due job has waited for longer than ``MAX_WAIT``."""

    queue: Activity


@dataclass(frozen=True)
class QuarantinedJobs:
    count: int
    capped: bool


@dataclass(frozen=True)
class ExpiredLeases:
    count: int


@dataclass(frozen=True)
class TroubledWorker:
    worker: JudgedWorker


@dataclass(frozen=True)
class LostWorkers:
    latest: Audit
    count: int
    capped: bool


@dataclass(frozen=True)
class NewCause:
    group: CauseGroup


@dataclass(frozen=True)
class DeadLetters:
    count: int
    capped: bool
    includes_new_causes: bool  # which are problems of their own


@dataclass(frozen=True)
class MissedSchedules:
    oldest: Schedule
    count: int


@dataclass(frozen=True)
class PausedQueue:
    pause: Pause


Problem = (
    UnservedQueue
    | LongWait
    | QuarantinedJobs
    | ExpiredLeases
    | TroubledWorker
    | LostWorkers
    | NewCause
    | DeadLetters
    | MissedSchedules
    | PausedQueue
)


def find(snapshot: Snapshot, by_queue: dict[str, Activity]) -> Iterator[Problem]:
    for name, queue in by_queue.items():
        if name in snapshot.pauses or not (queue.backlog or queue.oldest_wait is not None):
            continue
        if not snapshot.serving(name):
            yield UnservedQueue(queue)
        elif (most := config().max_wait) and (queue.oldest_wait or 0) > most:
            yield LongWait(queue)
    if count := snapshot.counts[State.QUARANTINED]:
        yield QuarantinedJobs(count, count >= CAP)
    if count := leases.expired_by_queue(snapshot.now).total():
        yield ExpiredLeases(count)
    yield from (TroubledWorker(each) for each in snapshot.workers if each.in_trouble or each.worker.start_error)
    if lost := workers.lost(snapshot.now - LOST_FOR):
        yield LostWorkers(lost[0], len(lost), len(lost) >= workers.MOST_LOST)
    yield from _failures(snapshot)
    if missed := schedules.missed(snapshot.now):
        yield MissedSchedules(missed[0], len(missed))
    yield from map(PausedQueue, snapshot.pauses.values())


def _failures(snapshot: Snapshot) -> Iterator[Problem]:
    dead = _new_causes(State.DEAD, snapshot)
    yield from map(NewCause, dead)
    if (count := snapshot.counts[State.DEAD]) > sum(group.count for group in dead):
        yield DeadLetters(count, count >= CAP, includes_new_causes=bool(dead))
    reported = {group.cause for group in dead}
    yield from (NewCause(group) for group in _new_causes(State.SCHEDULED, snapshot) if group.cause not in reported)


def _new_causes(state: State, snapshot: Snapshot) -> list[CauseGroup]:
    found = causes.groups(state, _MOST_NEW_CAUSES, new_since=snapshot.now - NEW_FOR)
    return sorted(found, key=lambda group: group.cause.first_seen, reverse=True)
