"""Lines, rates and limits in words. Their values come from a job's arguments, so the caller masks what it gets."""

from datetime import datetime

from queueops import registry
from queueops.display import words
from queueops.models import Job
from queueops.queries import tasks
from queueops.queries.clock import seconds_between
from queueops.queries.lines import Head
from queueops.rules.flow import Rate
from queueops.rules.states import STOPPED, State

_PERIODS = {1: "a second", 60: "a minute", 3600: "an hour", 86400: "a day"}
_ORDINALS = ("First", "Second", "Third", "Fourth", "Fifth", "Sixth", "Seventh", "Eighth", "Ninth", "Tenth")


def line_value(job: Job) -> str:
    line = (job.flow and job.flow.line) or ""
    return line and (line.removeprefix(f"{job.task}:") or '""')


def speed(rate: Rate) -> str:
    return f"{rate.size:,} {_PERIODS.get(rate.seconds) or f'in {words.span(rate.seconds)}'}"


def rate_name(rate: Rate) -> str:
    return rate.name if rate.value is None else f"{rate.name} for {rate.value}"


def ordinal(number: int) -> str:
    if number <= len(_ORDINALS):
        return _ORDINALS[number - 1]
    suffix = "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number:,}{suffix}"


def merged(count: int) -> str:
    return "Merged a later enqueue" if count == 1 else f"Merged {count:,} later enqueues"


def merged_into(job: Job) -> str:
    return f"Merged into job {job.id}, which was already waiting and now has these arguments. No job was added."


def is_debounced(job: Job) -> bool:
    """Its row does not say, so this goes by what its task declares."""
    if not (job.flow and job.flow.unique) or job.started_at or job.reason:
        return False
    here = registry.find_available(job.task)
    declared = tasks.declared(job.task, here.declared_options() if here else None)
    return bool(declared and declared.options.get("debounce"))


def head_is(head: Head, now: datetime) -> str:
    """The clause that follows "behind job 412,"."""
    job = head.job
    if job.state in STOPPED or job.state == State.RUNNING:
        return f"which is {job.state}"
    if head.paused:
        return f"whose queue {job.queue} is paused"
    if head.unserved:
        return f"whose queue {job.queue} has no live worker"
    if job.state == State.SCHEDULED and seconds_between(now, job.run_after) > 0:
        return f"which is {'retried' if job.reason else 'scheduled to run'} {words.relative(job.run_after, now)}"
    if job.state == State.BLOCKED and job.flow and (rate := job.flow.rate) and job.limit_key == rate.hold:
        return f"which is held by the rate {rate.name}"
    if job.state == State.BLOCKED and job.limit and job.limit_key == job.limit.key:
        return "which is held by its limit"
    return "which has just ended" if job.finished_at else "which is waiting for a worker"


def facts(job: Job) -> dict[str, str]:
    """Under their headings. Only those that the job has."""
    flow, limit = job.flow, job.limit
    rate = flow.rate if flow else None
    said = {
        "Limit": f"{limit.size} at once, on {limit.key}" if limit else "",
        "Line": line_value(job),
        "Rate": f"{speed(rate)}, on {rate_name(rate)}" if rate else "",
        "Unique": "Enqueues of the same value are merged into it until it first starts" if flow and flow.unique else "",
    }
    return {heading: text for heading, text in said.items() if text}
