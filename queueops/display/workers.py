"""Workers and leases in words."""

from queueops.display import words
from queueops.queries.leases import Lease
from queueops.queries.workers import JudgedWorker, Status
from queueops.rules.liveness import Verdict


def consequence(worker: JudgedWorker) -> str:
    """What recovery does about a worker in trouble."""
    if worker.status is Status.DEAD:
        return "Any running worker takes its jobs back at once."
    if worker.finding.verdict is Verdict.UNKNOWN:
        return "It may be dead or cut off. Its jobs are taken back as their leases expire."
    return "It may be frozen or cut off from the database. Its jobs are taken back as their leases expire."


def lease_trouble(lease: Lease) -> str:
    if lease.expired:
        return f"The lease expired {words.span(-lease.seconds_left)} ago; any running worker will take the job back."
    if lease.owner is None:
        return "Its worker's registration is gone; any running worker will take the job back."
    return f"Its worker is {lease.owner.status}. {consequence(lease.owner)}" if lease.owner.in_trouble else ""


def slowness(lease: Lease) -> str:
    if not lease.is_slow:
        return ""
    return f"Far slower than usual: 95% of this task's runs take under {words.duration(lease.usual_run_time or 0)}."
