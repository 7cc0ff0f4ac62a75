"""Each problem in words, and the page with its fix."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import assert_never
from urllib.parse import urlencode

from queueops.display import failures, flow, schedules, words, workers
from queueops.models import Acknowledgement, Pause
from queueops.queries import problem_kinds as kinds
from queueops.queries.activity import Activity
from queueops.queries.causes import CauseGroup
from queueops.queries.clock import seconds_between
from queueops.queries.failure_problems import RATE_PERIOD
from queueops.queries.lines import Stalled
from queueops.queries.workers import JudgedWorker, Status
from queueops.rules.liveness import Verdict
from queueops.store import origin


@dataclass(frozen=True)
class Description:
    title: str
    detail: str
    path: str  # below the dashboard's address; empty if no page has the fix
    quote: str = ""  # An error's words and a line's value can hold a payload's data, so no alert has them.

    @property
    def in_full(self) -> str:
        return f"{self.detail} {self.quote}".strip()


def describe(problem: kinds.Problem, now: datetime) -> Description:
    match problem:
        case kinds.CopiedDatabase():
            return Description("Workers wait for after-restore", origin.ADVICE.replace("`", ""), "")
        case kinds.UnservedQueue(queue=queue):
            return Description(f"No live worker serves {queue.name}", _waiting(queue), "workers/#unserved")
        case kinds.LongWait(queue=queue):
            return Description(f"Jobs wait too long in {queue.name}", _waiting(queue), "leases/")
        case kinds.QuarantinedJobs():
            title = f"{words.counted(problem.count, 'job', problem.capped)} in quarantine"
            which = f"{'It' if problem.count == 1 else 'The latest'} is a job of {problem.latest_task}."
            return Description(title, f"{which} Nothing here runs again until a person has looked.", "quarantine/")
        case kinds.StalledLines(lines=lines):
            return _stalled(lines)
        case kinds.DelayedLines(lines=lines) if lines.head.suspended:
            return _lines(lines, "held up", "is suspended")
        case kinds.DelayedLines(lines=lines):
            return _lines(lines, "held up", f"is not due for {words.span(seconds_between(now, lines.head.run_after))}")
        case kinds.ExpiredJobs():
            return _expired(problem)
        case kinds.WrongAnswer(entry=entry):
            title = f"Job {entry.job_id} of {entry.target} went on after a wrong answer"
            return Description(title, f"{entry.note} Check the other system.", f"jobs/{entry.job_id}/")
        case kinds.ExpiredLeases():
            detail = "Their owners stopped renewing them. Any running worker takes the jobs back within a second."
            return Description(words.counted(problem.count, "expired lease"), detail, "leases/")
        case kinds.TroubledWorker(worker=judged):
            return _troubled(judged, now)
        case kinds.LostWorkers(last=last):
            title = f"{words.counted(problem.count, 'worker', problem.capped)} died or vanished"
            when = words.relative(last.at, now).capitalize()
            return Description(title, f"{when}: {last.note}. Any jobs that it held were taken back.", "workers/#lost")
        case kinds.DeadlyCause(group=group):
            return _cause("New failure" if problem.is_new else "Failing again", group, "dead letter", "dead", now)
        case kinds.NewRetryCause(group=group):
            return _cause("New failure", group, "retrying job", "retrying", now)
        case kinds.HighFailureRate():
            share = f"{problem.failed * 100 // problem.attempts}%"
            detail = f"{problem.failed:,} of {problem.attempts:,} attempts ({share}) in the last {RATE_PERIOD.label}."
            path = f"task/?{urlencode({'name': problem.subject})}"
            return Description(f"High failure rate in {problem.subject}", detail, path)
        case kinds.LongRetries():
            title = f"{words.counted(problem.count, 'job', problem.capped)} retrying for over an hour"
            began = words.relative(problem.since or now, now)
            return Description(title, f"The oldest, a job of {problem.oldest_task}, first failed {began}.", "retrying/")
        case kinds.DeadLetters():
            title = words.counted(problem.count, "dead letter", problem.capped)
            detail = "They will not be retried. Mend the cause, then requeue them."
            return Description(title + " in all" * problem.includes_recent_causes, detail, "dead/")
        case kinds.MissedSchedules(schedules=missed):
            detail = f"It was due {words.relative(missed.since, now)}, and {schedules.why_missed(missed.oldest)}."
            return Description(f"Missed schedule: {schedules.names(missed)}", detail, "schedules/")
        case kinds.RefusedTicks(schedules=refused):
            title, error = f"Schedule makes no jobs: {schedules.names(refused)}", refused.oldest.error
            detail = f"{schedules.why_refused(refused.oldest)} That began {words.relative(refused.since, now)}."
            return Description(title, detail, "schedules/?show=troubled", f"“{error}”" if error else "")
        case kinds.FailingChannel():
            detail = f"{words.counted(problem.waiting, 'message')} waiting. The last try failed: {problem.error}."
            return Description(f"Alerts do not reach {problem.name}", f"{detail} Workers keep trying.", "")
        case kinds.PausedQueue(pause=pause):
            return _paused(pause, now)
    assert_never(problem)


def acknowledged(by: Acknowledgement, now: datetime) -> str:
    said = f"Acknowledged by {by.actor or 'someone'} for another {words.span(seconds_between(now, by.until))}"
    return f"{said}: {by.note}" if by.note else f"{said}."


def _waiting(queue: Activity) -> str:
    if not queue.backlog:
        return f"Scheduled jobs have fallen due, the first of them {words.span(queue.oldest_wait or 0)} ago."
    oldest = "" if queue.oldest_wait is None else f", the oldest for {words.span(queue.oldest_wait)}"
    return f"{words.counted(queue.backlog, 'job', 'backlog' in queue.capped)} waiting{oldest}."


def _expired(problem: kinds.ExpiredJobs) -> Description:
    first, *others = problem.tasks
    tasks = f"{first} and {words.counted(len(others), 'other task')}" if others else first
    return Description(
        f"{words.counted(problem.count, 'job', problem.capped)} expired without starting",
        f"In the last hour, of {tasks}. Such a job is cancelled, and its work is not done.",
        "jobs/?state=cancelled&reason=expired&since=1h",
    )


def _stalled(lines: Stalled) -> Description:
    # Where the count has stopped, a later one may not have been looked at.
    latest, which = lines.latest_head, "The latest found" if lines.capped else "The latest"
    more = f" {which} is behind job {latest.id} of {latest.task}, which is {latest.state}."
    return _lines(lines, "stalled", f"is {lines.head.state}", f"{more} Requeue or cancel the head of each.")


def _lines(lines: Stalled, trouble: str, head_is: str, if_several: str = "") -> Description:
    head, behind = lines.head, words.counted(lines.behind.number, "job", lines.behind.capped)
    value = f"{'That' if lines.count == 1 else 'The oldest'} is the line for “{flow.line_value(head)}”."
    waiting = f"{behind} {'waits' if lines.behind.number == 1 else 'wait'}"
    if lines.count == 1:
        title = f"A line of {head.task} is {trouble}: job {head.id} {head_is}"
        detail = f"{waiting} until it has completed or is cancelled."
        detail += " There may be more such lines." * lines.capped
        return Description(title, detail, f"jobs/{head.id}/", value)
    detail = f"In the oldest, {waiting} behind job {head.id} of {head.task}, which {head_is}.{if_several}"
    return Description(f"{words.counted(lines.count, 'line', lines.capped)} are {trouble}", detail, "held/", value)


def _troubled(judged: JudgedWorker, now: datetime) -> Description:
    name, error = f"Worker {words.worker_name(judged.worker.id)}", workers.start_error(judged)
    if not judged.in_trouble:
        return Description(f"{name} cannot start another executor", "Jobs that run alone must wait.", "workers/", error)
    if judged.status is Status.BROKEN:
        return Description(f"{name} is broken", "It takes no jobs.", "workers/", error)
    detail = f"Last heartbeat {words.relative(judged.worker.heartbeat_at, now)}"
    if judged.status is Status.SILENT and judged.finding.verdict is Verdict.ALIVE:
        detail += ", although its process exists. It looks frozen, or cut off from the database."
    else:
        detail += f"; {judged.finding.evidence}."
    return Description(f"{name} is {judged.status}", detail, "workers/")


def _cause(heading: str, group: CauseGroup, noun: str, page: str, now: datetime) -> Description:
    first, *others = group.kinds
    message = "" if others else failures.cause_message(replace(group, message=first))
    size = words.counted(group.count, noun, group.capped) + f" with {len(others) + 1} different messages" * bool(others)
    return Description(
        f"{heading}: {group.cause.exception} in {group.cause.task}",
        f"{size}, first seen {words.relative(group.first_seen, now)}.",
        f"{page}/?group={group.key}",
        message and f"“{message}”",
    )


def _paused(pause: Pause, now: datetime) -> Description:
    detail = f"By {pause.actor or 'someone'}, {words.relative(pause.at, now)}"
    detail += f": {pause.reason}" if pause.reason else "."
    ends = f" for another {words.span(seconds_between(now, pause.until))}" if pause.until else ""
    return Description(f"Queue {pause.queue} is paused{ends}", detail, "queues/")
