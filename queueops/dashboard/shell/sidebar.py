"""The navigation, which is also a summary."""

from dataclasses import dataclass

from queueops.display import words
from queueops.queries.figures import counts
from queueops.queries.snapshot import CAP, Snapshot
from queueops.rules.states import State


@dataclass(frozen=True)
class Link:
    name: str
    label: str
    key: str = ""  # pressed after "g"
    count: str = ""
    tone: str = ""
    state: str = ""  # set where it leads to the jobs in one state

    @property
    def route(self) -> str:
        return "queueops:jobs" if self.state else f"queueops:{self.name}"


def links(snapshot: Snapshot) -> list[list[Link]]:
    def shown(count: int) -> str:
        if count >= CAP:
            return f"{words.compact(count)}+"
        return words.compact(count) if count else ""

    by_state, retrying = snapshot.counts, counts.retrying(CAP)
    quiet = (State.SCHEDULED, State.SUSPENDED, State.READY, State.BLOCKED, State.COMPLETED, State.CANCELLED)
    states = {state.value: shown(by_state[state]) for state in quiet}
    return [
        [
            Link("overview", "Overview", "o"),
            Link("jobs", "Jobs", "j"),
            Link("batches", "Batches", "b"),
            Link("leases", "Leases", "l", shown(by_state[State.RUNNING])),
            Link("held", "Held", "h"),
        ],
        [
            Link("quarantine", "Quarantine", "q", shown(by_state[State.QUARANTINED]), "warn"),
            Link("dead", "Dead letters", "d", shown(by_state[State.DEAD]), "bad"),
            Link("retrying", "Retrying", "r", shown(retrying)),
        ],
        [Link(state, state.capitalize(), count=count, state=state) for state, count in states.items()],
        [
            Link("workers", "Workers", "w", str(len(snapshot.live_workers))),
            Link("queues", "Queues", "u"),
            Link("task", "Tasks", "t"),
            Link("tenants", "Tenants", "n"),
            Link("schedules", "Schedules", "s"),
            Link("audit", "Audit", "a"),
        ],
    ]
