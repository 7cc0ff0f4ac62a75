"""The oldest wait: for how long the longest-waiting due job has waited for a worker.

A job waits from when it became ready or, while it is still scheduled, from when it fell due. A blocked job is left
out: it waits for its limit, and no worker would help it.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from queueops.fields import SECOND, to_micros
from queueops.models.timers import TimerKind
from queueops.queries.clock import seconds_between
from queueops.queries.figures import counts, groups
from queueops.queries.figures.groups import Group, QueueTask
from queueops.rules.states import State
from queueops.store import db
from queueops.store.vendors.base import QUEUE_ORDER, Vendor


class Overdue(NamedTuple):
    """Jobs that have fallen due, and are still scheduled or suspended."""

    number: int
    capped: bool  # there may be more
    since: int  # microseconds


def by_queue(now: datetime) -> dict[str, float]:
    """The oldest wait in seconds, for each queue in which a job waits."""
    found: dict[str, float] = {}
    with db.read():
        for names, wait in by_task(groups.find([State.READY]), overdue(now), now).items():
            found[names.queue] = max(found.get(names.queue, 0), wait)
    return found


def by_task(known: Iterable[Group], overdue: dict[QueueTask, Overdue], now: datetime) -> dict[QueueTask, float]:
    """The oldest wait of each queue and task, from groups found already. ``known`` must hold every ready one."""
    found = {group.names: max(seconds_between(group.since, now), 0) for group in known if group.state is State.READY}
    for names, due in overdue.items():
        found[names] = max(found.get(names, 0), (to_micros(now) - due.since) / SECOND)
    return found


def overdue(now: datetime) -> dict[QueueTask, Overdue]:
    """The jobs that have fallen due and are not ready yet, by queue and task.

    Only a worker with a free slot makes a due job ready, so with none these would otherwise be invisible.
    """
    with db.read() as tx:
        found = _due(tx, "scheduled", "ORDER BY run_after", [to_micros(now)], counts.CAP)
        if any(each.capped for each in found.values()):
            _add_queue_by_queue(tx, found, to_micros(now))
        for names, due in _past_their_deadline(tx, to_micros(now)).items():
            known = found.get(names, Overdue(number=0, capped=False, since=due.since))
            found[names] = Overdue(
                number=known.number + due.number,
                capped=known.capped or due.capped,
                since=min(known.since, due.since),
            )
    return found


def _add_queue_by_queue(tx: Vendor, found: dict[QueueTask, Overdue], now: int) -> None:
    """Count again with a share of the cap for each queue, so that one queue's many jobs do not hide another queue."""
    queues = {group.queue for group in groups.find([State.SCHEDULED])}
    for queue in queues:
        share = counts.CAP // len(queues)
        cap = max(share // 100 * 100, 100)  # in whole hundreds
        for names, due in _due(tx, "due", f"AND queue = %s {QUEUE_ORDER}", [now, queue], cap).items():
            known = found.get(names, due)
            found[names] = Overdue(
                number=max(known.number, due.number),
                capped=due.capped,
                since=min(known.since, due.since),
            )


def _past_their_deadline(tx: Vendor, now: int) -> dict[QueueTask, Overdue]:
    """Suspended jobs that no worker has woken."""
    timers = f"SELECT subject FROM queueops_timer WHERE kind = '{TimerKind.WAKE}' AND at <= %s ORDER BY at"
    ids = [int(subject) for (subject,) in tx.fetch(f"{timers} LIMIT {counts.CAP}", [now])]
    if not ids:
        return {}
    rows = tx.fetch(
        f"SELECT queue, task, COUNT(*), MIN(wakes_at) FROM {tx.jobs('')} "
        f"WHERE id {tx.IN_IDS} AND state = 'suspended' AND wakes_at <= %s GROUP BY queue, task",
        [tx.ids(ids), now],
    )
    capped = len(ids) >= counts.CAP
    return {QueueTask(queue, task): Overdue(number, capped, since) for queue, task, number, since in rows}


def _due(tx: Vendor, index: str, rest: str, params: list[object], cap: int) -> dict[QueueTask, Overdue]:
    due = f"SELECT queue, task, run_after FROM {tx.jobs(index)} WHERE state = 'scheduled' AND run_after <= %s {rest}"
    sql = f"SELECT queue, task, COUNT(*), MIN(run_after) FROM ({due} LIMIT {cap:d}) due GROUP BY queue, task"
    rows = tx.fetch(sql, params)
    capped = sum(number for _, _, number, _ in rows) >= cap
    return {QueueTask(queue, task): Overdue(number, capped, since) for queue, task, number, since in rows}
