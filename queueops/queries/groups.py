"""The groups of jobs that share a state, a queue and a task, found at one probe of an index each."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from queueops.fields import from_micros
from queueops.rules.states import State
from queueops.store import db
from queueops.store.vendors.base import Vendor

INDEX = "census"  # queueops_census, on state, queue, task and changed_at


class QueueTask(NamedTuple):
    queue: str
    task: str


@dataclass(frozen=True)
class Group:
    state: State
    queue: str
    task: str
    since: datetime  # when the job that has been in this state longest entered it

    @property
    def names(self) -> QueueTask:
        return QueueTask(self.queue, self.task)


def find(states: Iterable[State] = State) -> list[Group]:
    """Each group that has a job."""
    with db.read() as tx:
        first_jobs = _in_one_statement if tx.SEEKS_IN_SUBQUERIES else _one_by_one
        return [
            Group(state, queue, task, from_micros(since))
            for state in map(State, states)
            for queue, task, since in first_jobs(tx, state)
        ]


def _first(tx: Vendor, state: State, columns: str, where: str, order: str = "j.queue, j.task, j.changed_at") -> str:
    return f"SELECT {columns} FROM {tx.jobs(INDEX)} WHERE j.state = '{state}' {where} ORDER BY {order} LIMIT 1"


def _in_one_statement(tx: Vendor, state: State) -> list[tuple[str, str, int]]:
    start = _first(tx, state, "j.id", "")
    next_task = _first(tx, state, "j.id", "AND j.queue = here.queue AND j.task > here.task", "j.task, j.changed_at")
    next_queue = _first(tx, state, "j.id", "AND j.queue > here.queue")
    firsts = "FROM firsts JOIN queueops_job here ON here.id = firsts.id"
    return sorted(
        tx.fetch(
            f"WITH RECURSIVE firsts(id) AS (SELECT ({start}) UNION ALL SELECT COALESCE(({next_task}), ({next_queue})) "
            f"{firsts}) SELECT queue, task, changed_at {firsts}"
        )
    )


def _one_by_one(tx: Vendor, state: State) -> list[tuple[str, str, int]]:
    found = []
    next_task = _first(tx, state, "task, changed_at", "AND queue = %s AND task > %s", "task, changed_at")
    for queue in tx.distinct(INDEX, state, "queue"):
        task = ""
        while rows := tx.fetch(next_task, [queue, task]):
            [(task, since)] = rows
            found.append((queue, task, since))
    return found
