"""The problems that failing jobs make."""

import sys
from collections.abc import Iterator, Sequence
from datetime import datetime

from django.db.models import F, Q, Sum

from queueops.fields import SECOND, from_micros, to_micros
from queueops.models import Acknowledgement, Rollup
from queueops.queries import causes
from queueops.queries import problem_kinds as kinds
from queueops.queries.problem_kinds import Problem
from queueops.queries.rollups import FAILED, Period
from queueops.queries.snapshot import CAP, Snapshot
from queueops.rules.states import State
from queueops.store import db

HOUR = 3600 * SECOND  # how long a cause is recent, and how long a job may retry unremarked
RATE_PERIOD = Period("10 minutes", Rollup.MINUTE, 60, 10)
HIGH_RATE, LEAST_FAILED = 0.25, 20  # A few failures among a few attempts are no rate.
_MOST_CAUSES = 10  # that are displayed
_MOST_RETRY_CAUSES = 3
_MOST_RETRYING, _MOST_TRACED = 2_000, 200  # jobs that are looked at, and old ones among them whose events are read


def urgent(now: datetime, every_cause: bool) -> Iterator[Problem]:
    yield from _deadly_causes(now, every_cause)
    yield from _high_rates(now)
    yield from _long_retries(to_micros(now) - HOUR)


def lesser(snapshot: Snapshot, deadly: Sequence[kinds.DeadlyCause]) -> Iterator[Problem]:
    """What nobody need be called for: older dead letters, and failures that a retry may yet mend."""
    if (count := snapshot.counts[State.DEAD]) > sum(problem.group.count for problem in deadly[:_MOST_CAUSES]):
        yield kinds.DeadLetters(count, count >= CAP, includes_recent_causes=bool(deadly))
    since, reported = to_micros(snapshot.now) - HOUR, {problem.subject for problem in deadly}
    tasks = causes.tasks_with_new_group(from_micros(since))
    retrying = causes.groups(State.SCHEDULED, 50, Q(task__in=tasks), since=since) if tasks else []
    new = [group for group in retrying if to_micros(group.first_seen) >= since and group.key not in reported]
    for group in new[:_MOST_RETRY_CAUSES]:
        yield kinds.NewRetryCause(group, subject=group.key, since=group.first_seen)


def _deadly_causes(now: datetime, every: bool) -> Iterator[Problem]:
    since = to_micros(now) - HOUR
    with db.read() as tx:
        if not tx.count("recent", "state = 'dead' AND changed_at >= %s", [since], 1):
            return
    # What has been acknowledged must not keep a new cause off the list.
    most = sys.maxsize if every else _MOST_CAUSES + db.rows(Acknowledgement).filter(until__gt=now).count()
    for group in causes.groups(State.DEAD, most, since=since):
        is_new = to_micros(group.first_seen) >= since
        yield kinds.DeadlyCause(group, is_new, subject=group.key, since=group.first_seen if is_new else None)


def _high_rates(now: datetime) -> Iterator[Problem]:
    rows = RATE_PERIOD.rollups(now).exclude(task="").values_list("task")
    sums = rows.annotate(failed=Sum(FAILED), attempts=Sum(FAILED + F("completed")))
    for task, failures, attempts in sums.filter(failed__gte=LEAST_FAILED).order_by("-failed", "task"):
        if int(failures) >= HIGH_RATE * int(attempts):
            yield kinds.HighFailureRate(int(failures), int(attempts), subject=task)


def _long_retries(before: int) -> Iterator[Problem]:
    """A job has been retrying since its first attempt ended, which after a requeue is its latest first attempt."""
    with db.read() as tx:
        retrying = tx.fetch(
            f"SELECT id, task, enqueued_at FROM {tx.jobs('failing')} WHERE state = 'scheduled' AND cause IS NOT NULL "
            f"ORDER BY cause, changed_at LIMIT {_MOST_RETRYING}"
        )
        old = sorted((enqueued, job_id, task) for job_id, task, enqueued in retrying if enqueued < before)
        tasks = {job_id: task for _, job_id, task in old[:_MOST_TRACED]}
        sql = f"SELECT MAX(at), job_id FROM queueops_event WHERE job_id {tx.IN_IDS} AND attempt = 1 GROUP BY job_id"
        began = tx.fetch(sql, [tx.ids(tasks)]) if tasks else []
    if found := [(at, job_id) for at, job_id in began if at < before]:
        since, oldest = min(found)
        capped = len(retrying) >= _MOST_RETRYING or len(old) > _MOST_TRACED
        yield kinds.LongRetries(len(found), capped, tasks[oldest], since=from_micros(since))
