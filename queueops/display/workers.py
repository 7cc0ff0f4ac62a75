"""Workers and leases in words."""

from collections.abc import Mapping, Sequence

from queueops.display import words
from queueops.queries.deploys import Differences
from queueops.queries.jobs.leases import Lease
from queueops.queries.workers import JudgedWorker, Status
from queueops.rules.failures.liveness import Verdict

_MOST_NAMED = 5
_WORKERS = {
    Status.DEAD: "bad",
    Status.BROKEN: "bad",
    Status.SILENT: "warn",
    Status.UNVERIFIED: "warn",
    Status.LATE: "warn",
    Status.LIVE: "good",
}


def worker_tone(worker: JudgedWorker) -> str:
    return _WORKERS.get(worker.status, "neutral")


def consequence(worker: JudgedWorker) -> str:
    """What recovery does about a worker in trouble."""
    if worker.status is Status.DEAD:
        return "Any running worker takes its jobs back at once."
    if worker.status is Status.BROKEN:
        return "It takes no jobs, and keeps trying to start an executor. Its log has the traceback."
    if worker.status is Status.LATE:
        return "It has missed two heartbeats. It keeps its jobs until their leases expire."
    if worker.finding.verdict is Verdict.UNKNOWN:
        return "It may be dead or cut off. Its jobs are taken back as their leases expire."
    return "It may be frozen or cut off from the database. Its jobs are taken back as their leases expire."


def start_error(worker: JudgedWorker) -> str:
    return f"An executor could not start: {worker.worker.start_error}." if worker.worker.start_error else ""


def differences(found: Differences) -> list[str]:
    """How a worker's code differs from that of the latest worker to start."""
    said = []
    if found.other_version:
        said.append("This worker runs another version of queueops.")
    for verb, tasks in (("This worker lacks", found.lacks), ("Only this worker has", found.extra)):
        if tasks:
            said.append(f"{verb} {_some(tasks)}.")
    if found.options:
        said.append(f"The options differ for {_some([_options(*each) for each in found.options.items()])}.")
    return said


def _options(task: str, options: Mapping[str, tuple[object, object]]) -> str:
    changes = (f"{name}: “{its}” here, “{theirs}” there" for name, (its, theirs) in options.items())
    return f"{task} ({'; '.join(changes)})"


def _some(items: Sequence[str]) -> str:
    return ", ".join(items[:_MOST_NAMED]) + (f" and {len(items) - _MOST_NAMED:,} more" * (len(items) > _MOST_NAMED))


def lease_trouble(lease: Lease) -> str:
    if lease.expired:
        return f"The lease expired {words.span(-lease.seconds_left)} ago; any running worker will take the job back."
    if lease.owner is None:
        return "Its worker's registration is gone; any running worker will take the job back."
    if lease.owner.in_trouble and lease.owner.status is not Status.BROKEN:  # A broken one keeps its leases.
        return f"Its worker is {lease.owner.status}. {consequence(lease.owner)}"
    return ""


def slowness(lease: Lease) -> str:
    if not lease.is_slow:
        return ""
    return f"Far slower than usual: 95% of this task's runs take under {words.duration(lease.usual_run_time or 0)}."
