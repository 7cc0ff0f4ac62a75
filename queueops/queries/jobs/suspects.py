"""Jobs that have been in a worker's death, and are kept apart: ``rules.isolation.Room`` says from which others."""

from collections import defaultdict
from typing import NamedTuple

from queueops.models import Job
from queueops.queries.snapshot import Snapshot
from queueops.rules.failures.isolation import IN_A_WORKERS_DEATH, Room
from queueops.rules.states import State
from queueops.store import db

_MOST_READY = 2_000  # that are looked at, the longest waiting first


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
        """One of them, if every worker that serves the queue has one that such a job may not run beside."""
        found = []
        for worker in self._snapshot.serving(queue):
            its_jobs = self.by_worker.get(worker.id, {})
            barring = [
                job_id for job_id, its in its_jobs.items() if precaution in Room(present=frozenset([its])).barred
            ]
            if not barring:
                return None
            found += barring
        return min(found, default=None)


def kept_apart(snapshot: Snapshot) -> list[KeptApart]:
    """The longest wait first."""
    running = Running(snapshot)
    if not running.by_worker:
        return []
    with db.read() as tx:
        sql = f"SELECT id, task, changed_at, queue, precaution FROM {tx.jobs('recent')} WHERE state = 'ready'"
        ready = tx.fetch(f"{sql} ORDER BY changed_at LIMIT {_MOST_READY}")
    return [
        KeptApart(job_id, task, since, other)
        for job_id, task, since, queue, precaution in ready
        if precaution in IN_A_WORKERS_DEATH and (other := running.in_the_way_of(queue, precaution))
    ]
