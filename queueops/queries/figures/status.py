"""Every queue that has a job or a pause, with exact counts."""

from dataclasses import dataclass

from queueops.models import Pause
from queueops.queries.figures import counts, oldest_wait
from queueops.queries.snapshot import Snapshot
from queueops.rules.states import State


@dataclass(frozen=True)
class QueueStatus:
    name: str
    counts: dict[State, int]
    oldest_wait: float | None
    pause: Pause | None


def read(snapshot: Snapshot) -> list[QueueStatus]:
    oldest = oldest_wait.by_queue(snapshot.now)
    sizes = counts.exact_by_queue()
    with_jobs = {queue for _state, queue in sizes}
    return [
        QueueStatus(
            name=name,
            counts={state: sizes[state, name] for state in State},
            oldest_wait=oldest.get(name),
            pause=snapshot.pauses.get(name),
        )
        for name in sorted(with_jobs | snapshot.pauses.keys())
    ]


def totals(queues: list[QueueStatus]) -> dict[State, int]:
    return {state: sum(queue.counts[state] for queue in queues) for state in State}
