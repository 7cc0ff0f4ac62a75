"""The navigation, which is also a summary."""

from dataclasses import dataclass

from queueops.display import words
from queueops.queries.workers import JudgedWorker
from queueops.rules.states import State
from queueops.store import db

CAP = 5_000  # Every page counts every state, so no higher than this.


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


def links(counts: dict[State, int], fleet: list[JudgedWorker]) -> list[list[Link]]:
    def shown(count: int) -> str:
        return words.compact(count) + "+" * (count >= CAP) if count else ""

    with db.read() as tx:
        retrying = tx.count("failing", "state = 'scheduled' AND cause IS NOT NULL", [], CAP)
    quiet = (State.SCHEDULED, State.READY, State.BLOCKED, State.COMPLETED, State.CANCELLED)
    return [
        [
            Link("overview", "Overview", "o"),
            Link("jobs", "Jobs", "j"),
            Link("leases", "Leases", "l", shown(counts[State.RUNNING])),
        ],
        [
            Link("quarantine", "Quarantine", "q", shown(counts[State.QUARANTINED]), "warn"),
            Link("dead", "Dead letters", "d", shown(counts[State.DEAD]), "bad"),
            Link("retrying", "Retrying", "r", shown(retrying)),
        ],
        [Link(state, state.capitalize(), count=shown(counts[state]), state=state) for state in quiet],
        [
            Link("workers", "Workers", "w", str(sum(member.live for member in fleet))),
            Link("queues", "Queues", "u"),
            Link("schedules", "Schedules", "s"),
            Link("audit", "Audit", "a"),
        ],
    ]
