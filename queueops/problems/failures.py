"""The problems that failing jobs make."""

import hashlib
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self
from urllib.parse import urlencode

from django.db.models import F, Q, QuerySet, Sum

from queueops.display import words
from queueops.display.jobs.failures import cause_message
from queueops.fields import SECOND, from_micros, to_micros
from queueops.models import Acknowledgement, Rollup
from queueops.problems.base import Description, Problem, Survey
from queueops.queries.figures.rollups import FAILED, Period
from queueops.queries.jobs import causes
from queueops.queries.jobs.causes import CauseGroup
from queueops.queries.snapshot import CAP
from queueops.rules.states import State
from queueops.store import db

_HOUR = 3600 * SECOND  # how long a cause is recent, and how long a job may retry unremarked
_RATE_PERIOD = Period("10 minutes", Rollup.MINUTE, 60, 10)
_HIGH_RATE = 0.25
_LEAST_FAILED = 20  # A few failures among a few attempts are no rate.
_MOST_CAUSES = 10  # that are displayed
_MOST_RETRY_CAUSES = 3
_MOST_RETRYING = 2_000  # jobs that are looked at
_MOST_TRACED = 200  # old ones among those, whose events are read


@dataclass(frozen=True)
class DeadlyCause(Problem):
    """A cause of failure that has lately made a dead letter. It grows with each further kind of message."""

    kind = "dead_cause"
    icon = "dead"
    comes_in_dozens = True

    group: CauseGroup
    is_new: bool

    @classmethod
    def find(cls, survey: Survey) -> Iterator[Self]:
        recent = to_micros(survey.now) - _HOUR
        with db.read() as tx:
            if not tx.count("recent", "state = 'dead' AND changed_at >= %s", [recent], 1):
                return
        # What has been acknowledged must not keep a new cause off the list.
        most = _MOST_CAUSES + db.rows(Acknowledgement).filter(until__gt=survey.now).count()
        for group in causes.groups(State.DEAD, sys.maxsize if survey.every_cause else most, since=recent):
            firsts = [min(each.earliest_at for each in struck) for struck in group.kinds.values()]
            yield cls(
                group,
                is_new=to_micros(group.first_seen) >= recent,
                subject=group.key,
                since=from_micros(min(firsts)) if min(firsts) >= recent else None,
                latest=from_micros(max(firsts)),
                parts=frozenset(hashlib.sha256(kind.encode()).hexdigest()[:8] for kind in group.kinds),
                tone="bad",
            )

    def describe(self, now: datetime) -> Description:
        return _of_cause("New failure" if self.is_new else "Failing again", self.group, "dead letter", "dead", now)

    @classmethod
    def unmended(cls, survey: Survey, subjects: Collection[str]) -> Collection[str]:
        return causes.groups_with_jobs(State.DEAD)


@dataclass(frozen=True)
class HighFailureRate(Problem):
    """Of the task that is its subject."""

    kind = "failure_rate"
    icon = "retrying"
    wavers = True
    comes_in_dozens = True

    failed: int
    attempts: int

    @classmethod
    def find(cls, survey: Survey) -> Iterator[Self]:
        rollups = _RATE_PERIOD.rollups(survey.now).exclude(task="")
        sums = rollups.values_list("task").annotate(failed=Sum(FAILED), attempts=Sum(FAILED + F("completed")))
        for task, failed, attempts in sums.filter(failed__gte=_LEAST_FAILED).order_by("-failed", "task"):
            is_high = int(failed) >= _HIGH_RATE * int(attempts) and _still_fails(rollups.filter(task=task))
            if is_high and task not in cls.unmended(survey, ()):
                yield cls(int(failed), int(attempts), subject=task)

    @classmethod
    def unmended(cls, survey: Survey, subjects: Collection[str]) -> Collection[str]:
        """For these tasks, an open breaker is the problem."""
        return {task for breaker in survey.snapshot.breakers.values() for task in breaker.tasks}

    def describe(self, now: datetime) -> Description:
        share = f"{self.failed * 100 // self.attempts}%"
        detail = (
            f"{self.failed:,} of {self.attempts:,} attempts ({share}) in the last {_RATE_PERIOD.label}. "
            f"This goes once a minute's attempts mostly succeed, or after {_RATE_PERIOD.label} without failures."
        )
        path = f"task/?{urlencode({'name': self.subject})}"
        return Description(f"High failure rate in {self.subject}", detail, path, "Task")


def _still_fails(of_task: QuerySet[Rollup]) -> bool:
    """By its last minutes, as many as it takes to have enough attempts to judge by."""
    minutes = of_task.values_list("start").annotate(failed=Sum(FAILED), succeeded=Sum("completed"))
    failures = attempts = 0
    for _, failed, succeeded in minutes.order_by("-start"):
        failures += int(failed)
        attempts += int(failed) + int(succeeded)
        if attempts >= _LEAST_FAILED:
            break
    return failures >= _HIGH_RATE * attempts


@dataclass(frozen=True)
class LongRetries(Problem):
    """A job has been retrying since its first attempt ended, which after a requeue is its latest first attempt."""

    kind = "long_retries"
    icon = "retrying"
    wavers = True

    count: int
    capped: bool
    oldest_task: str

    @classmethod
    def find(cls, survey: Survey) -> Iterator[Self]:
        before = to_micros(survey.now) - _HOUR
        with db.read() as tx:
            retrying = tx.fetch(
                f"SELECT id, task, enqueued_at FROM {tx.jobs('failing')} "
                f"WHERE state = 'scheduled' AND cause IS NOT NULL ORDER BY cause, changed_at LIMIT {_MOST_RETRYING}"
            )
            old = sorted((enqueued, job_id, task) for job_id, task, enqueued in retrying if enqueued < before)
            tasks = {job_id: task for _, job_id, task in old[:_MOST_TRACED]}
            sql = f"SELECT MAX(at), job_id FROM queueops_event WHERE job_id {tx.IN_IDS} AND attempt = 1 GROUP BY job_id"
            began = tx.fetch(sql, [tx.ids(tasks)]) if tasks else []
        found = [(at, job_id) for at, job_id in began if at < before]
        if found:
            since, oldest = min(found)
            capped = len(retrying) >= _MOST_RETRYING or len(old) > _MOST_TRACED
            yield cls(len(found), capped, tasks[oldest], since=from_micros(since))

    def describe(self, now: datetime) -> Description:
        title = f"{words.counted(self.count, 'job', self.capped)} retrying for over an hour"
        detail = f"The oldest, a job of {self.oldest_task}, first failed {words.ago(self.since or now, now)}."
        return Description(title, detail, "retrying/", "Review")


@dataclass(frozen=True)
class DeadLetters(Problem):
    """There are more than the recent causes account for."""

    kind = "dead_letters"
    icon = "dead"
    alerts = False

    count: int
    includes_recent_causes: bool  # which are problems of their own

    @classmethod
    def find(cls, survey: Survey) -> Iterator[Self]:
        count, recent = survey.snapshot.counts[State.DEAD], survey.of_kind(DeadlyCause)
        if count > sum(problem.group.count for problem in recent[:_MOST_CAUSES]):
            yield cls(count, includes_recent_causes=bool(recent), tone="bad")

    def describe(self, now: datetime) -> Description:
        title = words.counted(self.count, "dead letter", self.count >= CAP)
        if self.includes_recent_causes:
            title += " in all"
        return Description(title, "They will not be retried. Mend the cause, then requeue them.", "dead/", "Review")


@dataclass(frozen=True)
class NewRetryCause(Problem):
    """A failure that a retry may yet mend."""

    kind = "retry_cause"
    icon = "retrying"
    alerts = False
    comes_in_dozens = True

    group: CauseGroup

    @classmethod
    def find(cls, survey: Survey) -> Iterator[Self]:
        recent = to_micros(survey.now) - _HOUR
        tasks = causes.tasks_with_new_group(from_micros(recent))
        retrying = causes.groups(State.SCHEDULED, 50, Q(task__in=tasks), since=recent) if tasks else []
        reported = {problem.subject for problem in survey.of_kind(DeadlyCause)}
        new = [group for group in retrying if to_micros(group.first_seen) >= recent and group.key not in reported]
        for group in new[:_MOST_RETRY_CAUSES]:
            yield cls(group, subject=group.key, since=group.first_seen, tone="scheduled")

    def describe(self, now: datetime) -> Description:
        return _of_cause("New failure", self.group, "retrying job", "retrying", now)


def _of_cause(heading: str, group: CauseGroup, noun: str, page: str, now: datetime) -> Description:
    first, *others = group.kinds
    size, quote = words.counted(group.count, noun, group.capped), ""
    if others:
        size += f" with {len(others) + 1} different messages"
    elif message := cause_message(replace(group, message=first)):
        quote = f"“{message}”"
    title = f"{heading}: {group.cause.exception} in {group.cause.task}"
    detail = f"{size}, first seen {words.ago(group.first_seen, now)}."
    return Description(title, detail, f"{page}/?group={group.key}", "Review", quote)
