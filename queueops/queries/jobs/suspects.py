"""Jobs that have been in a worker's death, and are kept apart.

``rules.failures.isolation.Capacity`` says from which others.
"""

from collections import defaultdict
from typing import NamedTuple

from queueops.models import Job
from queueops.queries.snapshot import Snapshot
from queueops.rules.failures.isolation import IN_A_WORKERS_DEATH, Capacity
from queueops.rules.states import State
from queueops.store import db

_MOST_READY = 2_000  # ready jobs that are looked at, the longest waiting first


class KeptApart(NamedTuple):
    job_id: int
    task: str
    since: int  # microseconds
    behind: int  # the id of a running job that is in its way


class Running:
    """The running jobs that have been in a worker's death."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.by_worker: dict[str, dict[int, str]] = defaultdict(dict)
        with db.read():
            running = db.rows(Job).filter(state=State.RUNNING, precaution__in=IN_A_WORKERS_DEATH)
            for worker, job_id, precaution in running.values_list("worker", "id", "precaution"):
                self.by_worker[worker][job_id] = precaution or ""

    def in_the_way_of(self, queue: str, precaution: str | None) -> int | None:
        """The id of one of these jobs, if each of the queue's workers has one that bars this precaution."""
        found = []
        for worker in self._snapshot.serving(queue):
            barring = []
            for job_id, running_precaution in self.by_worker.get(worker.id, {}).items():
                capacity = Capacity(present=frozenset([running_precaution]))
                if precaution in capacity.barred:
                    barring.append(job_id)
            if not barring:
                return None
            found += barring
        return min(found, default=None)


def kept_apart(snapshot: Snapshot) -> list[KeptApart]:
    """The ready jobs that a running job keeps from starting, the longest wait first."""
    running = Running(snapshot)
    if not running.by_worker:
        return []
    with db.read() as tx:
        sql = f"SELECT id, task, changed_at, queue, precaution FROM {tx.jobs('recent')} WHERE state = 'ready'"
        ready = tx.fetch(f"{sql} ORDER BY changed_at LIMIT {_MOST_READY}")
    found = []
    for job_id, task, since, queue, precaution in ready:
        if precaution not in IN_A_WORKERS_DEATH:
            continue
        if other := running.in_the_way_of(queue, precaution):
            found.append(KeptApart(job_id=job_id, task=task, since=since, behind=other))
    return found
