"""A task's options in words."""

from collections.abc import Mapping
from typing import Any

from queueops.conf import config
from queueops.display import words


def options_in_words(given: Mapping[str, Any]) -> dict[str, str]:
    """A sentence under each heading. The settings supply what the declaration leaves out."""
    priority = f", with priority {given['priority']}" if given.get("priority") else ""
    timeout = given.get("timeout", config().timeout)
    said = {
        "Queue": f"Its jobs go to {given.get('queue_name', 'default')}{priority}.",
        "After an error": _retries(given),
        "After a crash": _crashes(given),
        "Timeout": f"An attempt is stopped after {words.duration(timeout)}." if timeout else "None.",
    }
    if most := given.get("max_running"):
        scope = "for each value of max_running_by" if "max_running_by" in given else "across all workers"
        said["Limit"] = f"At most {words.counted(most, 'job')} at once, {scope}."
    if given.get("atomic"):
        said["Transaction"] = "Its database writes commit together with the job's completion."
    if given.get("isolate"):
        said["Isolation"] = "Each job has an executor to itself."
    return said


def _attempts(given: Mapping[str, Any]) -> int:
    return int(given.get("max_attempts") or config().max_attempts)


def _retries(given: Mapping[str, Any]) -> str:
    if (attempts := _attempts(given)) == 1:
        return "The job is dead at once: it has one attempt."
    base, most = given.get("backoff_base", config().backoff_base), given.get("backoff_max", config().backoff_max)
    first, last = min(base, most), min(base * 2.0 ** min(attempts - 2, 64), most)
    delay = f"after about {words.duration(first)}" if first else "at once"
    doubling = f", doubling up to {words.duration(last)}" if last > first else ""
    return f"It is retried {delay}{doubling}. The job is dead after {attempts:,} attempts."


def _crashes(given: Mapping[str, Any]) -> str:
    if given.get("on_crash") == "quarantine":
        return "The job is quarantined, and starts again only if a person says so."
    outside = "The job is dead" if _attempts(given) == 1 else "It is retried"
    return f"{outside}, unless it was inside a step: then it is quarantined."
