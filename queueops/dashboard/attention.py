"""What needs a person, most urgent first, each with a link to its fix."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.http import HttpRequest

from queueops.dashboard import failures, schedules, sidebar, workers
from queueops.dashboard.rendering import Snapshot, url
from queueops.display import words
from queueops.models import Job, Pause
from queueops.queries import activity as traffic
from queueops.queries import workers as fleet
from queueops.queries.activity import Activity
from queueops.rules.states import State
from queueops.store import db, queues

NEW_FOR = timedelta(hours=1)  # how long a cause of failure counts as new
LOST_FOR = timedelta(minutes=15)  # how long a worker's death stays on the list
_NEW_CAUSES = 3


@dataclass(frozen=True)
class Concern:
    tone: str
    icon: str
    title: str
    detail: str
    link: str
    verb: str


def concerns(request: HttpRequest, snapshot: Snapshot, by_queue: dict[str, Activity]) -> list[Concern]:
    paused = list(queues.paused().order_by("queue"))
    return [
        *_unserved(request, snapshot, by_queue, {pause.queue for pause in paused}),
        *_quarantine(request, snapshot),
        *_expired_leases(request, snapshot.now),
        *_workers(request, snapshot),
        *_failures(request, snapshot),
        *_missed_schedules(request, snapshot.now),
        *(_paused(request, pause, snapshot.now) for pause in paused),
    ]


def _unserved(
    request: HttpRequest, snapshot: Snapshot, by_queue: dict[str, Activity], paused: set[str]
) -> Iterator[Concern]:
    waiting = {name for name, queue in by_queue.items() if queue.backlog} | traffic.overdue_queues()
    for name in sorted(waiting - paused):
        if not fleet.serving(snapshot.fleet, name):
            queue, detail = by_queue.get(name, Activity()), "Scheduled jobs have fallen due."
            if queue.backlog:
                jobs = words.counted(queue.backlog, "job", "backlog" in queue.capped)
                detail = f"{jobs} waiting, the oldest for {words.span(queue.oldest_wait or 0)}."
            yield Concern("bad", "queues", f"No live worker serves {name}", detail, url(request, "workers"), "Workers")


def _quarantine(request: HttpRequest, snapshot: Snapshot) -> Iterator[Concern]:
    if count := snapshot.counts[State.QUARANTINED]:
        title = f"{words.counted(count, 'job', count >= sidebar.CAP)} in quarantine"
        detail = "Nothing here runs again until a person has looked."
        yield Concern("warn", "quarantine", title, detail, url(request, "quarantine"), "Resolve")


def _expired_leases(request: HttpRequest, now: datetime) -> Iterator[Concern]:
    with db.read():
        count = db.rows(Job).filter(state=State.RUNNING, lease_expires_at__lte=now).count()
    if count:
        detail = "Their owners stopped renewing them. Any running worker takes the jobs back within a second."
        yield Concern("bad", "leases", words.counted(count, "expired lease"), detail, url(request, "leases"), "Leases")


def _workers(request: HttpRequest, snapshot: Snapshot) -> Iterator[Concern]:
    link = url(request, "workers")
    for member in snapshot.fleet:
        if member.in_trouble:
            title = f"Worker {words.worker_name(member.worker.id)} is {member.status}"
            detail = (
                f"Last heartbeat {words.relative(member.worker.heartbeat_at, snapshot.now)}; {member.finding.evidence}."
            )
            yield Concern(member.tone, "workers", title, detail, link, "Workers")
    if lost := workers.lost(snapshot.now - LOST_FOR):
        title = f"{words.counted(len(lost), 'worker', len(lost) >= workers.LOST)} died or vanished"
        detail = f"{words.relative(lost[0].at, snapshot.now).capitalize()}: {lost[0].note}. Its jobs were taken back."
        yield Concern("warn", "workers", title, detail, link, "Workers")


def _failures(request: HttpRequest, snapshot: Snapshot) -> Iterator[Concern]:
    told: dict[str, int] = {}
    for state, route, noun in ((State.DEAD, "dead", "dead letter"), (State.SCHEDULED, "retrying", "retrying job")):
        new = failures.new_groups(state, snapshot.now - NEW_FOR, _NEW_CAUSES)
        for group in sorted(new, key=lambda group: group.cause.first_seen, reverse=True):
            cause = group.cause
            if cause.pk not in told:
                told[cause.pk] = group.count
                title = f"New failure: {cause.exception} in {cause.task}"
                since = words.relative(cause.first_seen, snapshot.now)
                detail = f"{words.counted(group.count, noun, group.capped)}, first seen {since}: {group.message}"
                link = f"{url(request, route)}#cause-{cause.pk}"
                yield Concern("bad" if state is State.DEAD else "scheduled", route, title, detail, link, "Review")
        if state is State.DEAD and (count := snapshot.counts[state]) > sum(told.values()):
            title = words.counted(count, noun, count >= sidebar.CAP) + " in all" * bool(told)
            detail = "Their attempts ran out. Once the cause is mended they are safe to requeue."
            yield Concern("bad", route, title, detail, url(request, route), "Review")


def _missed_schedules(request: HttpRequest, now: datetime) -> Iterator[Concern]:
    if missed := list(schedules.missed(now)):
        more = f" and {len(missed) - 1} more" if missed[1:] else ""
        detail = f"It was due {words.relative(missed[0].next_at, now)}, and no running worker declares it."
        yield Concern(
            "warn",
            "schedules",
            f"Missed schedule: {missed[0].task}{more}",
            detail,
            url(request, "schedules"),
            "Schedules",
        )


def _paused(request: HttpRequest, pause: Pause, now: datetime) -> Concern:
    detail = f"By {pause.actor or 'someone'}, {words.relative(pause.at, now)}"
    detail += f": {pause.reason}" if pause.reason else "."
    ends = f" for another {words.span(words.between(now, pause.until))}" if pause.until else ""
    return Concern("neutral", "pause", f"Queue {pause.queue} is paused{ends}", detail, url(request, "queues"), "Queues")
