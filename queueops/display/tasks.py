"""A task's options in words."""

from collections.abc import Mapping, Sequence
from typing import Any

from queueops.conf import config
from queueops.display import flow, words
from queueops.rules.flow import rate_of
from queueops.rules.pauses import FAILURES_TO_OPEN


def options_in_words(given: Mapping[str, Any]) -> dict[str, str]:
    """A sentence under each heading. The settings supply what the declaration leaves out."""
    priority = f", with priority {given['priority']}" if given.get("priority") else ""
    routed = ", as ROUTES says" if given.get("routed") else ""
    timeout = given.get("timeout", config().timeout)
    said = {
        "Queue": f"Its jobs go to {given.get('queue_name', 'default')}{routed}{priority}.",
        "After an error": _retries(given),
        "Inside a step": "An error quarantines the job, unless the step's own retry_on names it.",
        "After a crash": _crashes(given),
        "Timeout": f"An attempt is stopped after {words.duration(timeout)}." if timeout else "None.",
    }
    if library := given.get("library"):
        said["After an error"] = f"The job is dead at once, unless the task asks {library} for a retry."
        del said["Inside a step"]
    if expected := given.get("discard_on"):
        said["Expected errors"] = f"{_either(expected)} discards the job: it is cancelled, and nobody is alerted."
    if breaker := given.get("breaker"):
        said["Breaker"] = f"Once {FAILURES_TO_OPEN} jobs in a row have failed, the rest wait until a probe succeeds."
        if breaker is not True:
            said["Breaker"] += f" It shares that with every task whose breaker is {breaker}."
    if hook := given.get("on_failure"):
        said["On failure"] = f"{hook} is enqueued once the job is dead, or quarantined by a PermanentError."
    if hook := given.get("on_cancel"):
        said["On cancel"] = f"{hook} is enqueued when a job that has started is cancelled or discarded."
        if given.get("on_failure"):
            said["On cancel"] += " A job that has had its failure hook does not get this one too."
    if "keep" in given:
        kept = "never pruned" if given["keep"] is None else f"pruned after {words.span(given['keep'])}"
        said["Kept"] = f"Its completed and cancelled jobs are {kept}, whatever KEEP_COMPLETED says."
    if given.get("typed"):
        said["Arguments"] = "They and the result are checked and converted by the function's annotations."
    if most := given.get("max_running"):
        scope = "for each value of max_running_by" if "max_running_by" in given else "across all workers"
        said["Limit"] = f"At most {words.counted(most, 'job')} at once, {scope}."
        if "limit_name" in given:
            said["Limit"] += f" It shares that with every task whose limit_name is {given['limit_name']}."
    said |= _flow_control(given)
    if given.get("atomic"):
        said["Transaction"] = "Its database writes commit together with the job's completion."
    if given.get("isolate"):
        said["Isolation"] = "Each job has an executor to itself."
    return said


def _flow_control(given: Mapping[str, Any]) -> dict[str, str]:
    said = {}
    if rate := rate_of({"name": "", **given}):
        scope = "for each value of rate_by" if "rate_by" in given else "across all workers"
        shared = f" It shares that with every task whose rate_name is {rate.name}." if "rate_name" in given else ""
        said["Rate"] = f"At most {flow.speed(rate)} may start, retries included, {scope}.{shared}"
    if "ordered_by" in given:
        said["Order"] = (
            "Jobs with one value of ordered_by run one at a time, in the order of their enqueues. "
            "One that is retrying, dead or quarantined holds up those behind it."
        )
        if "line_name" in given:
            said["Order"] += f" Its lines are shared with every task whose line_name is {given['line_name']}."
    if given.get("unique"):
        same = "value of unique_by" if "unique_by" in given else "arguments"
        said["Unique"] = f"An enqueue is merged into a job with the same {same} that has not started yet."
    if quiet := given.get("debounce"):
        most = (
            f", and at most {words.duration(given['debounce_max'])} after the first" if "debounce_max" in given else ""
        )
        said["Debounce"] = f"A job is due {words.duration(quiet)} after its latest enqueue{most}."
    if expires := given.get("expires"):
        when = f"{words.duration(expires)} after it fell due" if isinstance(expires, int | float) else f"at {expires}"
        said["Expiry"] = f"A job that is still waiting {when} never starts."
    return said


def _either(names: Sequence[str]) -> str:
    return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _attempts(given: Mapping[str, Any]) -> int:
    return int(given.get("max_attempts") or config().max_attempts)


def _retries(given: Mapping[str, Any]) -> str:
    if (attempts := _attempts(given)) == 1:
        return "The job is dead at once: it has one attempt."
    if (retried := given.get("retry_on")) is not None and not retried:
        further = f"For that, and for crashes, it has {attempts:,} attempts."
        return f"The job is dead at once, unless its handler raises Retry. {further}"
    base, most = given.get("backoff_base", config().backoff_base), given.get("backoff_max", config().backoff_max)
    first, last = min(base, most), min(base * 2.0 ** min(attempts - 2, 64), most)
    delay = f"after about {words.duration(first)}" if first else "at once"
    doubling = f", doubling up to {words.duration(last)}" if last > first else ""
    if retried:
        limit = f"The job is dead after {attempts:,} attempts, or at once after any other error."
        return f"{_either(retried)} is retried {delay}{doubling}. {limit}"
    return f"It is retried {delay}{doubling}. The job is dead after {attempts:,} attempts."


def _crashes(given: Mapping[str, Any]) -> str:
    if given.get("on_crash") == "quarantine":
        return "The job is quarantined, and starts again only if a person says so."
    outside = "The job is dead" if _attempts(given) == 1 else "It is retried"
    return f"{outside}, unless it was inside a step: then it is quarantined."
