"""What needs a person. Each kind of problem is one class, and ``KINDS`` lists them."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from queueops.display import words
from queueops.models import Acknowledgement
from queueops.problems import database, failures, jobs, lines, pauses, queues, schedules, setup, workers
from queueops.problems.base import Problem, Survey
from queueops.queries.clock import seconds_between
from queueops.queries.figures.activity import Activity
from queueops.queries.snapshot import Snapshot
from queueops.rules.alerts import Watched
from queueops.store import db

# The most urgent first.
KINDS: tuple[type[Problem], ...] = (
    setup.CopiedDatabase,
    jobs.WrongAnswer,
    jobs.QuarantinedJobs,
    lines.StalledLines,
    pauses.OpenBreaker,
    queues.UnservedQueue,
    queues.LongWait,
    workers.ExpiredLeases,
    workers.TroubledWorker,
    workers.LostWorkers,
    failures.DeadlyCause,
    failures.HighFailureRate,
    failures.LongRetries,
    schedules.MissedSchedules,
    schedules.RefusedTicks,
    setup.FailingChannel,
    database.BlockedVacuum,
    workers.LateWorker,
    lines.DelayedLines,
    jobs.ExpiredJobs,
    failures.DeadLetters,
    failures.NewRetryCause,
    queues.PausedQueue,
    pauses.PausedJobs,
    pauses.PausedIteration,
)
_LEADING_FAILURES = 3


def find(
    snapshot: Snapshot, by_queue: dict[str, Activity] | None = None, *, every_cause: bool = False
) -> list[Problem]:
    """All the open problems."""
    return _find(Survey(snapshot, by_queue, every_cause), KINDS)


def urgent(snapshot: Snapshot) -> list[Problem]:
    """Those that are worth an alert."""
    return _find(Survey(snapshot, every_cause=True), [kind for kind in KINDS if kind.alerts])


def _find(survey: Survey, kinds: Iterable[type[Problem]]) -> list[Problem]:
    for kind in kinds:
        survey.found += list(kind.find(survey))
    # All but the first few failures go last, so that they crowd out no other kind.
    many = [problem.key for problem in survey.found if problem.comes_in_dozens]
    last = set(many[_LEADING_FAILURES:])
    return sorted(survey.found, key=lambda problem: problem.key in last)


def unmended(snapshot: Snapshot, found: Iterable[Problem], missing: Mapping[str, Watched]) -> set[str]:
    """The keys of those ``missing`` problems that have only grown old, or turned into another."""
    survey, keys = Survey(snapshot, found=list(found)), set()
    for kind in KINDS:
        key_of = {known.subject: key for key, known in missing.items() if known.kind == kind.kind}
        if key_of:
            keys |= {key_of[subject] for subject in kind.unmended(survey, key_of) if subject in key_of}
    return keys


def acknowledgements(problems: Iterable[Problem], now: datetime) -> dict[str, Acknowledgement]:
    """Those in force, under their problem's key."""
    stored = {row.problem: row for row in db.rows(Acknowledgement).filter(until__gt=now)}
    found = ((problem, stored[problem.key]) for problem in problems if problem.key in stored)
    return {problem.key: row for problem, row in found if problem.is_covered_by(row)}


def any_acknowledged() -> bool:
    return db.rows(Acknowledgement).filter(until__gt=db.now()).exists()


def acknowledged(by: Acknowledgement, now: datetime) -> str:
    said = f"Acknowledged by {by.actor or 'someone'} for another {words.span(seconds_between(now, by.until))}"
    return f"{said}: {by.note}" if by.note else f"{said}."
