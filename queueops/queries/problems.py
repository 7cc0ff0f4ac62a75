"""What needs a person, most urgent first. Every read here is bounded, whatever the number of jobs."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from queueops.conf import config
from queueops.fields import SECOND, from_micros, to_micros
from queueops.models import Acknowledgement, Alert, Rollup
from queueops.queries import (
    activity,
    counts,
    expired,
    failure_problems,
    groups,
    leases,
    lines,
    schedules,
    waits,
    workers,
)
from queueops.queries import problem_kinds as kinds
from queueops.queries.activity import Activity
from queueops.queries.problem_kinds import Problem
from queueops.queries.rollups import Period
from queueops.queries.snapshot import CAP, Snapshot
from queueops.queries.workers import Status
from queueops.rules.states import State
from queueops.store import alerts, contradictions, db, origin

LOST_FOR = timedelta(minutes=15)  # how long a worker's death stays on the list
_WRONG_FOR = timedelta(days=1)  # the same for an answer that has turned out wrong
_MOST_WRONG = 10
_LEADING_FAILURES = 3
_THIS_MINUTE = Period("1 minute", Rollup.MINUTE, 60, 1)


def find(
    snapshot: Snapshot, by_queue: dict[str, Activity] | None = None, *, every_cause: bool = False
) -> list[Problem]:
    """All the open problems. A caller that has read the queues' activity passes it, so that the numbers agree."""
    found = urgent(snapshot, by_queue, every_cause=every_cause)
    deadly = [problem for problem in found if isinstance(problem, kinds.DeadlyCause)]
    return _most_failures_last(
        [
            *([kinds.CopiedDatabase()] if origin.is_a_copy() else []),
            *found,
            *_late_workers(snapshot),
            *_delayed_lines(snapshot.now),
            *filter(None, [expired.in_last_hour(snapshot.now)]),
            *failure_problems.lesser(snapshot, deadly),
            *(kinds.PausedQueue(pause, subject=name, since=pause.at) for name, pause in snapshot.pauses.items()),
        ]
    )


def urgent(
    snapshot: Snapshot, by_queue: dict[str, Activity] | None = None, *, every_cause: bool = True
) -> list[Problem]:
    """Those that are worth an alert."""
    return _most_failures_last(
        [
            *_wrong_answers(snapshot.now),
            *_quarantine(),
            *_stalled_lines(),
            *of_queues(snapshot, by_queue),
            *_of_workers(snapshot),
            *failure_problems.urgent(snapshot.now, every_cause),
            *_of_schedules(snapshot.now),
            *_failing_channels(snapshot.now),
        ]
    )


def _most_failures_last(found: list[Problem]) -> list[Problem]:
    """One outage can make dozens of failures. All but the first few go last, so that they crowd out no other kind."""
    failures = (kinds.DeadlyCause, kinds.HighFailureRate, kinds.NewRetryCause)
    rest = set([problem.key for problem in found if isinstance(problem, failures)][_LEADING_FAILURES:])
    return sorted(found, key=lambda problem: problem.key in rest)


def superseded(snapshot: Snapshot, found: Iterable[Problem]) -> set[str]:
    """The keys of problems that a pause or another problem hides, and that must not be taken for mended."""
    unserved = [problem.subject for problem in found if isinstance(problem, kinds.UnservedQueue)]
    return {
        *map(kinds.LongWait.key_of, [*unserved, *snapshot.pauses]),
        *map(kinds.UnservedQueue.key_of, snapshot.pauses),
        *(kinds.TroubledWorker.key_of(entry.target) for entry in workers.lost(snapshot.now - LOST_FOR)),
    }


def acknowledgements(problems: Iterable[Problem], now: datetime) -> dict[str, Acknowledgement]:
    """Those in force, under their problem's key. One lapses if its problem has begun or grown since it was given."""
    stored = {row.problem: row for row in db.rows(Acknowledgement).filter(until__gt=now)}
    found = ((problem, stored[problem.key]) for problem in problems if problem.key in stored)
    return {problem.key: row for problem, row in found if last_grew(problem) <= to_micros(row.at)}


def any_acknowledged() -> bool:
    return db.rows(Acknowledgement).filter(until__gt=db.now()).exists()


def last_grew(problem: Problem) -> int:
    """When it began or was last added to, in microseconds. 0 if that cannot be said."""
    # The `since` of a problem that wavers moves on although nothing new has happened. An unserved queue's does not,
    # because its oldest job stays until the queue is served.
    drifts = problem.wavers and not isinstance(problem, kinds.UnservedQueue)
    moment = problem.latest or problem.since
    return 0 if drifts or moment is None else to_micros(moment)


def of_queues(snapshot: Snapshot, by_queue: dict[str, Activity] | None = None) -> Iterator[Problem]:
    if by_queue is None:
        by_queue = activity.read(snapshot, _THIS_MINUTE).by_queue() if _any_queue_in_trouble(snapshot) else {}
    for name, queue in by_queue.items():
        wait = queue.oldest_wait
        if (queue.backlog or wait is not None) and (kind := _trouble(snapshot, name, wait or 0)):
            since = None if wait is None else from_micros(to_micros(snapshot.now) - round(wait * SECOND))
            yield kind(queue, subject=name, since=since)


def _any_queue_in_trouble(snapshot: Snapshot) -> bool:
    """This is far cheaper than counting the backlogs."""
    oldest = {group.queue: 0.0 for group in groups.find([State.BLOCKED])} | waits.by_queue(snapshot.now)
    return any(_trouble(snapshot, queue, wait) for queue, wait in oldest.items())


def _trouble(snapshot: Snapshot, queue: str, wait: float) -> type[kinds.UnservedQueue | kinds.LongWait] | None:
    if queue in snapshot.pauses:
        return None
    if not snapshot.serving(queue):
        return kinds.UnservedQueue
    return kinds.LongWait if (most := config().max_wait) and wait > most else None


def _wrong_answers(now: datetime) -> Iterator[Problem]:
    for entry in {entry.job_id: entry for entry in contradictions.too_late(_MOST_WRONG)}.values():
        if to_micros(entry.at) >= to_micros(now - _WRONG_FOR):
            yield kinds.WrongAnswer(entry, subject=str(entry.job_id), since=entry.at)


def _quarantine() -> Iterator[Problem]:
    with db.read() as tx:
        sql = f"SELECT changed_at, task FROM {tx.jobs('recent')} WHERE state = 'quarantined' ORDER BY changed_at"
        if not (first := tx.fetch(f"{sql} LIMIT 1")) or not (last := tx.fetch(f"{sql} DESC LIMIT 1")):
            return
        count = counts.by_state([State.QUARANTINED], CAP)[State.QUARANTINED]
    [(since, _)], [(latest, task)] = first, last
    if count:
        yield kinds.QuarantinedJobs(count, count >= CAP, task, since=from_micros(since), latest=from_micros(latest))


def _stalled_lines() -> Iterator[Problem]:
    if found := lines.stopped():
        yield kinds.StalledLines(found, since=from_micros(found.since), latest=from_micros(found.latest))


def _delayed_lines(now: datetime) -> Iterator[Problem]:
    if (most := config().max_wait) and (found := lines.delayed(now, most)):
        yield kinds.DelayedLines(found, since=from_micros(found.since))


def _of_workers(snapshot: Snapshot) -> Iterator[Problem]:
    if count := leases.expired_by_queue(snapshot.now).total():
        yield kinds.ExpiredLeases(count)
    for each in snapshot.workers:
        if (each.in_trouble and each.status is not Status.LATE) or each.worker.start_error:
            yield _troubled(each)
    if lost := workers.lost(snapshot.now - LOST_FOR):
        yield kinds.LostWorkers(
            lost[0], len(lost), len(lost) >= workers.MOST_LOST, since=lost[-1].at, latest=lost[0].at
        )


def _late_workers(snapshot: Snapshot) -> Iterator[Problem]:
    """One that has a start error is urgent, and ``_of_workers`` has reported it."""
    return (_troubled(each) for each in snapshot.workers if each.status is Status.LATE and not each.worker.start_error)


def _troubled(judged: workers.JudgedWorker) -> Problem:
    since = judged.worker.heartbeat_at if judged.status in (Status.LATE, Status.SILENT, Status.DEAD) else None
    return kinds.TroubledWorker(judged, subject=judged.worker.id, since=since)


def _of_schedules(now: datetime) -> Iterator[Problem]:
    if missed := schedules.missed(now):
        yield kinds.MissedSchedules(missed, since=missed.since, latest=missed.latest)
    if refused := schedules.refused():
        yield kinds.RefusedTicks(refused, since=refused.since, latest=refused.latest)


def _failing_channels(now: datetime) -> Iterator[Problem]:
    """A channel that no worker tries any more has been taken out of the settings."""
    tried_since = to_micros(now) - 2 * alerts.RETRY_AT_LEAST_EVERY * SECOND
    failed = db.rows(Alert).filter(try_at__gt=tried_since).exclude(error="").defer("body").order_by("-id")
    for first in {alert.channel: alert for alert in failed}.values():  # the oldest of each
        waiting = db.rows(Alert).filter(channel=first.channel).count()
        yield kinds.FailingChannel(first.channel_name, first.error, waiting, subject=first.channel, since=first.at)
