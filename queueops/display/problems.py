"""Each problem in words."""

from dataclasses import dataclass
from datetime import datetime
from typing import assert_never

from queueops.display import failures, words, workers
from queueops.models import Pause
from queueops.queries import problems
from queueops.queries.activity import Activity
from queueops.queries.causes import CauseGroup
from queueops.queries.clock import seconds_between
from queueops.queries.workers import Status
from queueops.rules.states import State


@dataclass(frozen=True)
class Description:
    title: str
    detail: str


def describe(problem: problems.Problem, now: datetime) -> Description:
    match problem:
        case problems.UnservedQueue(queue=queue):
            return Description(f"No live worker serves {queue.name}", _waiting(queue))
        case problems.LongWait(queue=queue):
            return Description(f"Jobs wait too long in {queue.name}", _waiting(queue))
        case problems.QuarantinedJobs():
            title = f"{words.counted(problem.count, 'job', problem.capped)} in quarantine"
            return Description(title, "Nothing here runs again until a person has looked.")
        case problems.ExpiredLeases():
            detail = "Their owners stopped renewing them. Any running worker takes the jobs back within a second."
            return Description(words.counted(problem.count, "expired lease"), detail)
        case problems.TroubledWorker(worker=judged):
            title = f"Worker {words.worker_name(judged.worker.id)} is {judged.status}"
            if not judged.in_trouble:
                title = f"Worker {words.worker_name(judged.worker.id)} cannot start another executor"
                return Description(title, f"{workers.start_error(judged)} Jobs that run alone must wait.")
            if judged.status is Status.BROKEN:
                return Description(title, workers.start_error(judged))
            heartbeat = words.relative(judged.worker.heartbeat_at, now)
            return Description(title, f"Last heartbeat {heartbeat}; {judged.finding.evidence}.")
        case problems.LostWorkers(latest=latest):
            title = f"{words.counted(problem.count, 'worker', problem.capped)} died or vanished"
            when = words.relative(latest.at, now).capitalize()
            return Description(title, f"{when}: {latest.note}. Its jobs were taken back.")
        case problems.NewCause(group=group):
            return _new_cause(group, now)
        case problems.DeadLetters():
            title = words.counted(problem.count, "dead letter", problem.capped)
            detail = "Their attempts ran out. Once the cause is mended they are safe to requeue."
            return Description(title + " in all" * problem.includes_new_causes, detail)
        case problems.MissedSchedules(oldest=oldest):
            more = f" and {problem.count - 1} more" if problem.count > 1 else ""
            detail = f"It was due {words.relative(oldest.next_at, now)}, and no running worker declares it."
            return Description(f"Missed schedule: {oldest.task}{more}", detail)
        case problems.PausedQueue(pause=pause):
            return _paused(pause, now)
    assert_never(problem)


def _waiting(queue: Activity) -> str:
    if not queue.backlog:
        return f"Scheduled jobs have fallen due, the first of them {words.span(queue.oldest_wait or 0)} ago."
    oldest = "" if queue.oldest_wait is None else f", the oldest for {words.span(queue.oldest_wait)}"
    return f"{words.counted(queue.backlog, 'job', 'backlog' in queue.capped)} waiting{oldest}."


def _new_cause(group: CauseGroup, now: datetime) -> Description:
    jobs = words.counted(group.count, "dead letter" if group.state is State.DEAD else "retrying job", group.capped)
    detail = f"{jobs}, first seen {words.relative(group.cause.first_seen, now)}: {failures.cause_message(group)}"
    return Description(f"New failure: {group.cause.exception} in {group.cause.task}", detail)


def _paused(pause: Pause, now: datetime) -> Description:
    detail = f"By {pause.actor or 'someone'}, {words.relative(pause.at, now)}"
    detail += f": {pause.reason}" if pause.reason else "."
    ends = f" for another {words.span(seconds_between(now, pause.until))}" if pause.until else ""
    return Description(f"Queue {pause.queue} is paused{ends}", detail)
