"""Which queues and tasks there are. Neither has a table: each exists once something names it."""

from collections.abc import Iterable
from dataclasses import dataclass

from queueops.models import Rollup
from queueops.queries.figures import groups
from queueops.queries.figures.groups import QueueTask
from queueops.queries.snapshot import Snapshot
from queueops.rules.served_queues import is_glob
from queueops.rules.states import WAITING, State
from queueops.store import db


@dataclass(frozen=True)
class Names:
    queues: list[str]
    tasks: list[str]


def names_in_use() -> Names:
    """The queues and tasks of the jobs that have ever run, or are waiting or running now."""
    found = _ever_ran() | {group.names for group in groups.find([*WAITING, State.RUNNING])}
    return Names(sorted({names.queue for names in found}), sorted({names.task for names in found}))


def known(snapshot: Snapshot, with_jobs: Iterable[str]) -> list[str]:
    """The queues to report on: those given, and any that has run a job, is paused, or is named by a worker."""
    served = (queue for each in snapshot.workers for queue in each.worker.queues if not is_glob(queue))
    return sorted({*with_jobs, *(names.queue for names in _ever_ran()), *snapshot.pauses, *served})


def _ever_ran() -> set[QueueTask]:
    rows = db.rows(Rollup).filter(span=Rollup.EVER).exclude(task="")
    return {QueueTask(queue, task) for queue, task in rows.values_list("queue", "task")}
