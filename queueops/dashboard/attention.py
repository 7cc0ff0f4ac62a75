"""The overview's list of problems, each with a link to its fix."""

from dataclasses import dataclass
from datetime import datetime
from typing import assert_never

from django.http import HttpRequest

from queueops.dashboard.rendering import url
from queueops.dashboard.tones import worker_tone
from queueops.display.problems import Description, describe
from queueops.queries import problems
from queueops.rules.states import State


@dataclass(frozen=True)
class Look:
    tone: str
    icon: str
    route: str  # of the page with the fix
    verb: str
    anchor: str = ""


@dataclass(frozen=True)
class Item:
    description: Description
    look: Look
    link: str


def item(request: HttpRequest, problem: problems.Problem, now: datetime) -> Item:
    look = _look(problem)
    return Item(describe(problem, now), look, url(request, look.route) + look.anchor)


def _look(problem: problems.Problem) -> Look:
    match problem:
        case problems.UnservedQueue():
            return Look("bad", "queues", "workers", "Workers")
        case problems.LongWait():
            return Look("warn", "queues", "leases", "Leases")
        case problems.QuarantinedJobs():
            return Look("warn", "quarantine", "quarantine", "Resolve")
        case problems.ExpiredLeases():
            return Look("bad", "leases", "leases", "Leases")
        case problems.TroubledWorker():
            return Look(
                worker_tone(problem.worker) if problem.worker.in_trouble else "warn", "workers", "workers", "Workers"
            )
        case problems.LostWorkers():
            return Look("warn", "workers", "workers", "Workers")
        case problems.NewCause(group=group):
            tone, page = ("bad", "dead") if group.state is State.DEAD else ("scheduled", "retrying")
            return Look(tone, page, page, "Review", f"#cause-{group.cause.pk}")
        case problems.DeadLetters():
            return Look("bad", "dead", "dead", "Review")
        case problems.MissedSchedules():
            return Look("warn", "schedules", "schedules", "Schedules")
        case problems.PausedQueue():
            return Look("neutral", "pause", "queues", "Queues")
    assert_never(problem)
