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


class _Row(NamedTuple):
    """The index's columns, for the first job of a group."""

    state: str
    queue: str
    task: str
    changed_at: int  # microseconds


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


def find(states: Iterable[State] = State, task: str = "") -> list[Group]:
    """Each group that has a job, of one task or of all."""
    wanted = list(map(State, states))
    if not wanted:
        return []
    with db.read() as tx:
        if not tx.SEEKS_IN_SUBQUERIES:
            rows = [row for state in wanted for row in _one_by_one(tx, state, task)]
        else:  # One statement serves all the states, since PostgreSQL takes longer to plan it than to run it.
            rows = _of_task(tx, wanted, task) if task else _of_all_tasks(tx, wanted)
    rows.sort(key=lambda row: (wanted.index(State(row.state)), row))
    return [Group(State(row.state), row.queue, row.task, since=from_micros(row.changed_at)) for row in rows]


def _first(tx: Vendor, columns: str, where: str, order: str = "j.queue, j.task, j.changed_at") -> str:
    return f"SELECT {columns} FROM {tx.jobs(INDEX)} WHERE {where} ORDER BY {order} LIMIT 1"


def _with_states(states: list[State]) -> str:
    return "WITH RECURSIVE states(state) AS (VALUES " + ", ".join(f"('{state}')" for state in states) + ")"


def _of_all_tasks(tx: Vendor, states: list[State]) -> list[_Row]:
    """One recursive statement, which steps from each group's first job to the next task's, or the next queue's."""
    start = _first(tx, "j.id", "j.state = states.state")
    in_queue = "j.state = here.state AND j.queue = here.queue"
    next_task = _first(tx, "j.id", f"{in_queue} AND j.task > here.task", "j.task, j.changed_at")
    next_queue = _first(tx, "j.id", "j.state = here.state AND j.queue > here.queue")
    joined = "FROM firsts JOIN queueops_job here ON here.id = firsts.id"
    firsts = f"SELECT ({start}) FROM states UNION ALL SELECT COALESCE(({next_task}), ({next_queue})) {joined}"
    sql = f"{_with_states(states)}, firsts(id) AS ({firsts}) SELECT state, queue, task, changed_at {joined}"
    return [_Row(*row) for row in tx.fetch(sql)]


def _of_task(tx: Vendor, states: list[State], task: str) -> list[_Row]:
    """One recursive statement, which steps from queue to queue and looks for the task's first job in each."""
    start = _first(tx, "j.queue", "j.state = states.state")
    following = _first(tx, "j.queue", "j.state = queues.state AND j.queue > queues.name")
    in_queue = "j.state = queues.state AND j.queue = queues.name"
    since = _first(tx, "j.changed_at", f"{in_queue} AND j.task = %s", "j.changed_at")
    known = "FROM queues WHERE name IS NOT NULL"
    queues = f"SELECT state, ({start}) FROM states UNION ALL SELECT state, ({following}) {known}"
    sql = f"{_with_states(states)}, queues(state, name) AS ({queues}) SELECT state, name, ({since}) {known}"
    return [_Row(state, queue, task, at) for state, queue, at in tx.fetch(sql, [task]) if at is not None]


def _one_by_one(tx: Vendor, state: State, task: str) -> list[_Row]:
    """The groups of one state, with a statement for each probe."""
    columns = "state, queue, task, changed_at"
    in_queue = f"state = '{state}' AND queue = %s"
    queues = tx.distinct(INDEX, state, "queue")
    if task:
        sql = _first(tx, columns, f"{in_queue} AND task = %s", "changed_at")
        return [_Row(*row) for queue in queues for row in tx.fetch(sql, [queue, task])]
    found: list[_Row] = []
    next_task = _first(tx, columns, f"{in_queue} AND task > %s", "task, changed_at")
    for queue in queues:
        last_task = ""
        while rows := tx.fetch(next_task, [queue, last_task]):
            row = _Row(*rows[0])
            found.append(row)
            last_task = row.task
    return found
