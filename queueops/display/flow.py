"""Lines, rates and limits in words. Their values come from a job's arguments: see ``flow_values``."""

from datetime import datetime

from queueops import registry
from queueops.display import flow_values, words
from queueops.models import Job
from queueops.queries import tasks
from queueops.queries.clock import seconds_between
from queueops.queries.figures.counts import Size
from queueops.queries.flow.lines import Head
from queueops.rules.flow import GateName, Rate
from queueops.rules.pauses import Scope
from queueops.rules.states import STOPPED, WAITING, State

_PERIODS = {1: "a second", 60: "a minute", 3600: "an hour", 86400: "a day"}
_ORDINALS = ("First", "Second", "Third", "Fourth", "Fifth", "Sixth", "Seventh", "Eighth", "Ninth", "Tenth")


def line_value(job: Job) -> str:
    return flow_values.short(flow_values.of_line(job) or "", job)


def speed(rate: Rate) -> str:
    return f"{rate.size:,} {_PERIODS.get(rate.seconds) or f'in {words.span(rate.seconds)}'}"


def rate_name(rate: Rate, job: Job) -> str:
    return rate.name if rate.value is None else f"{rate.name} for {flow_values.short(rate.value, job)}"


def holds_others(job: Job, behind: Size | None) -> str:
    if not behind:
        return ""
    waiting = f"{words.counted(behind.number, 'job', behind.capped)} {'waits' if behind.number == 1 else 'wait'}"
    ended = "discarded" if job.state in STOPPED else "cancelled"
    return f"{waiting} behind it in the line for {line_value(job)}, until it has completed or is {ended}."


def frees_others(behind: Size | None) -> str:
    """What follows from ending the head of a line."""
    if not behind:
        return ""
    return f"Its line then goes on, with the {words.counted(behind.number, 'job', behind.capped)} behind it."


def ordinal(number: int) -> str:
    if number <= len(_ORDINALS):
        return _ORDINALS[number - 1]
    suffix = "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number:,}{suffix}"


def merged(count: int) -> str:
    return "Merged a later enqueue" if count == 1 else f"Merged {count:,} later enqueues"


def merged_into(job: Job) -> str:
    due = "is due when its debounce says" if debounce_max(job) else "keeps its due time"
    return (
        f"Merged into job {job.id}, which was already waiting and now has these arguments. "
        f"It has the higher of the two priorities, and {due}. No job was added."
    )


def key_of_pruned(job: Job) -> str:
    return f"Job {job.id} had that key. It was {job.state}, and has been pruned. Nothing was added."


def debounce_max(job: Job) -> float | None:
    """In seconds, if the job is debounced. Its row does not say, so this goes by what its task declares."""
    if not (job.flow and job.flow.unique) or job.started_at or job.reason:
        return None
    here = registry.find_available(job.task)
    declared = tasks.declared(job.task, here.declared_options() if here else None)
    return declared.options.get("debounce_max") if declared else None


def head_is(head: Head, now: datetime) -> str:
    """The clause that follows "behind job 412,"."""
    job = head.job
    if job.state in STOPPED or job.state == State.RUNNING:
        return f"which is {job.state}"
    if job.suspended:
        return "which is suspended"
    if head.paused:
        return f"whose queue {job.queue} is paused"
    if head.unserved:
        return f"whose queue {job.queue} has no live worker"
    if job.state == State.SCHEDULED and seconds_between(now, job.run_after) > 0:
        return f"which is {'retried' if job.reason else 'scheduled to run'} {words.relative(job.run_after, now)}"
    if job.state == State.BLOCKED and job.gate == GateName.RATE and job.flow and job.flow.rate:
        return f"which is held by the rate {job.flow.rate.name}"
    if job.state == State.BLOCKED and job.gate == GateName.LIMIT:
        return "which is held by its limit"
    if job.state == State.BLOCKED and job.gate == GateName.PAUSE:
        scope = str(job.gate_key).partition(":")[0]
        return "whose breaker is open" if scope == Scope.BREAKER else f"whose {scope} is paused"
    return "which has just ended" if job.finished_at else "which is waiting for a worker"


def facts(job: Job) -> dict[str, str]:
    """Under their headings. Only those that the job has."""
    said = {}
    if limit := job.limit:
        value = flow_values.of_limit(job)
        key = limit.key if value is None else f"{flow_values.limit_name(job)}:{flow_values.whole(value, job)}"
        said["Limit"] = f"{limit.size} at once, on {key}"
    if (line := flow_values.of_line(job)) is not None:
        said["Line"] = flow_values.whole(line, job)
        if job.flow and job.flow.line_name:
            said["Line"] += f", in {job.flow.line_name}"
    if job.flow and (rate := job.flow.rate):
        split = "" if rate.value is None else f" for {flow_values.whole(rate.value, job)}"
        said["Rate"] = f"{speed(rate)}, on {rate.name}{split}"
    if job.flow and job.flow.breaker:
        said["Breaker"] = job.flow.breaker
    if job.flow and job.flow.unique:
        said["Unique"] = "Later enqueues are no longer merged into it"
        if job.state in WAITING and not job.worker:
            said["Unique"] = "Enqueues of the same value are merged into it until it first starts"
    return said
