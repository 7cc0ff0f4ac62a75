"""The oldest wait: for how long the longest-waiting due job has waited for a worker.

A job waits from when it became ready or, while it is still scheduled, from when it fell due. A blocked job is left
out: it waits for its limit, and no worker would help it.
"""

from collections.abc import Iterable
from datetime import datetime

from queueops.fields import SECOND, to_micros
from queueops.queries import counts, groups
from queueops.queries.clock import seconds_between
from queueops.queries.groups import Group, QueueTask
from queueops.rules.states import State
from queueops.store import db


def by_queue(now: datetime) -> dict[str, float]:
    """Seconds, for each queue in which a job waits."""
    found: dict[str, float] = {}
    with db.read():
        for names, wait in by_task(groups.find([State.READY]), now).items():
            found[names.queue] = max(found.get(names.queue, 0), wait)
    return found


def by_task(known: Iterable[Group], now: datetime) -> dict[QueueTask, float]:
    """For a caller that has found the groups already. ``known`` must hold every ready one."""
    found = {group.names: max(seconds_between(group.since, now), 0) for group in known if group.state is State.READY}
    with db.read() as tx:
        # Only a worker with a free slot makes a due job ready, so with none the wait would otherwise be invisible.
        overdue = tx.fetch(
            f"SELECT queue, task, MIN(run_after) FROM (SELECT queue, task, run_after FROM {tx.jobs('scheduled')} "
            "WHERE state = 'scheduled' AND run_after <= %s ORDER BY run_after LIMIT %s) due GROUP BY queue, task",
            [to_micros(now), counts.CAP],
        )
    for queue, task, due in overdue:
        names = QueueTask(queue, task)
        found[names] = max(found.get(names, 0), (to_micros(now) - due) / SECOND)
    return found
