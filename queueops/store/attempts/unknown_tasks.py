"""Tell a deploy in progress from a task that nobody has."""

from collections.abc import Mapping

from queueops.fields import SECOND
from queueops.rules.failures.endings import unknown_task_delay
from queueops.rules.states import Kind, Reason
from queueops.store import declarations
from queueops.store.records import JobRow
from queueops.store.vendors.base import Vendor


def delays(tx: Vendor, graces: Mapping[JobRow, float]) -> dict[int, float]:
    """Of these jobs, whose task their worker lacks: those that get another try, and in how many seconds."""
    if not graces:
        return {}
    ids = tx.ids([job.id for job in graces])
    sql = f"SELECT id, known FROM {tx.jobs('')} WHERE id {tx.IN_IDS}"
    known = {job_id for job_id, is_known in tx.fetch(sql, [ids]) if is_known}
    first_miss = _first_misses(tx, ids)
    live = declarations.of_live_workers()
    found = {}
    for job, grace in graces.items():
        waited = (tx.now - first_miss.get(job.id, tx.now)) / SECOND
        a_worker_has_it = any(job.task in each.tasks and each.worker.serves(job.queue) for each in live)
        deploy_may_bring_it = job.id in known or job.id in first_miss or job.attempts > 1
        # However long a worker that has the task takes to get to the job, the job is not given up meanwhile.
        if a_worker_has_it:
            found[job.id] = unknown_task_delay(waited)
        elif deploy_may_bring_it and waited < grace:
            found[job.id] = min(unknown_task_delay(waited), grace - waited)
    return found


def _first_misses(tx: Vendor, ids: object) -> dict[int, int]:
    """When each job was first given back for want of its task, since it last ran or was requeued."""
    sql = f"SELECT job_id, at, kind, reason FROM queueops_event WHERE job_id {tx.IN_IDS} AND state != ''"
    first: dict[int, int] = {}
    for job_id, at, kind, reason in tx.fetch(f"{sql} AND kind != '{Kind.CLAIMED}' ORDER BY id", [ids]):
        if kind == Kind.GIVEN_BACK and reason == Reason.UNKNOWN_TASK:
            first.setdefault(job_id, at)
        elif kind != Kind.EXPEDITED:
            first.pop(job_id, None)
    return first
