"""Counts that cost the same however many jobs there are: they hop along an index and stop at a cap."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from queueops.fields import from_micros
from queueops.rules.states import State
from queueops.store import db

CAP = 10_000


@dataclass(frozen=True)
class Group:
    """The jobs that share a state, a queue and a task."""

    state: State
    queue: str
    task: str
    count: int  # at most the cap
    since: datetime  # when the one that has been in this state longest entered it


@dataclass(frozen=True)
class CauseGroup:
    """The jobs that share a state and a cause of failure."""

    state: State
    cause: str
    count: int  # at most the cap
    last_seen: datetime
    sample_id: int  # the latest job


def by_state(states: Iterable[State] = State, cap: int = CAP) -> dict[State, int]:
    with db.read() as tx:
        return {state: tx.count("recent", f"state = '{State(state)}'", [], cap) for state in states}


def names(states: Iterable[State] = State) -> list[tuple[State, str, str]]:
    """Each state, queue and task that has a job."""
    with db.read() as tx:
        return [
            (state, queue, task)
            for state in map(State, states)
            for queue in tx.distinct("census", state, "queue")
            for task in tx.distinct("census", state, "task", queue=queue)
        ]


def groups(states: Iterable[State], cap: int = CAP) -> list[Group]:
    found = []
    with db.read() as tx:
        for state, queue, task in names(states):
            count, since = tx.fetch(
                f"SELECT COUNT(*), MIN(changed_at) FROM (SELECT changed_at FROM {tx.jobs('census')} "
                f"WHERE state = '{state}' AND queue = %s AND task = %s ORDER BY changed_at LIMIT %s) capped",
                [queue, task, cap],
            )[0]
            if count:
                found.append(Group(state, queue, task, count, from_micros(since)))
    return found


def causes(states: Iterable[State], cap: int = CAP) -> list[CauseGroup]:
    found = []
    with db.read() as tx:
        for state in map(State, states):
            where = f"state = '{state}' AND cause = %s"
            latest = f"SELECT changed_at, id FROM {tx.jobs('failing')} WHERE {where} ORDER BY changed_at DESC LIMIT 1"
            for cause in tx.distinct("failing", state, "cause"):
                for last_seen, job_id in tx.fetch(latest, [cause]):
                    count = tx.count("failing", where, [cause], cap)
                    found.append(CauseGroup(state, cause, count, from_micros(last_seen), job_id))
    return found
