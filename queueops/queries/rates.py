"""When a rate will let a job start. It is an estimate: jobs of a higher priority may yet arrive, or slots be busy."""

from dataclasses import dataclass

from queueops.fields import SECOND, to_micros
from queueops.models import Job
from queueops.queries.counts import CAP
from queueops.queries.snapshot import Snapshot
from queueops.rules.flow import Rate
from queueops.store import db
from queueops.store.gates import backlogs
from queueops.store.gates.rates import windows
from queueops.store.vendors.base import CLAIM_ORDER, Vendor

_MOST_QUEUES = 20


@dataclass(frozen=True)
class Turn:
    seconds: float
    capped: bool  # There are more jobs ahead than were counted, so it will be later.


def turn_of(job: Job, rate: Rate, snapshot: Snapshot) -> Turn:
    with db.read() as tx:
        ahead = _ahead_of(tx, job, rate.hold, snapshot)
        let_through = "state = 'ready' AND limit_key = %s" + " AND queue <> %s" * len(snapshot.pauses)
        ahead += tx.count("limited", let_through, [rate.hold, *snapshot.pauses], CAP)
        return Turn(wait_behind(ahead, rate, to_micros(snapshot.now)), ahead >= CAP)


def wait_behind(ahead: int, rate: Rate, now: int) -> float:
    """Seconds until the rate has room for a job that has so many others before it."""
    with db.read() as tx:
        used = windows(tx, [rate])[rate.hold].used
        # Each window lets `size` jobs through, and each of those takes the place of one start in the window before.
        whole_windows, place = divmod(ahead, rate.size)
        first = _until_gone(tx, rate, used - rate.size + place + 1, now)
    return first + whole_windows * rate.seconds


def _ahead_of(tx: Vendor, job: Job, hold: str, snapshot: Snapshot) -> int:
    held, due = backlogs.under_key(tx), to_micros(job.run_after)
    earlier = "priority > %s OR (priority = %s AND (run_after < %s OR (run_after = %s AND id < %s)))"
    next_queue = f"SELECT queue {held} AND queue > %s ORDER BY queue LIMIT 1"
    ahead, queue = 0, ""
    for _ in range(_MOST_QUEUES):
        if ahead >= CAP or not (rows := tx.fetch(next_queue, [hold, queue])):
            break
        [(queue,)] = rows
        if not snapshot.is_stalled(queue):
            front = f"SELECT priority, run_after, id {held} AND queue = %s {CLAIM_ORDER} LIMIT {CAP - ahead}"
            params = [hold, queue, job.priority, job.priority, due, due, job.id]
            ahead += tx.fetch(f"SELECT COUNT(*) FROM ({front}) front WHERE {earlier}", params)[0][0]
    return ahead


def _until_gone(tx: Vendor, rate: Rate, starts: int, now: int) -> float:
    """Seconds until so many of the starts in the present window have left it."""
    if starts <= 0:
        return 0
    opened = now - rate.seconds * SECOND
    sql = "SELECT at, total_after - total_before FROM queueops_rateuse WHERE hold = %s AND at > %s ORDER BY at LIMIT %s"
    for at, count in tx.fetch(sql, [rate.hold, opened, min(starts, CAP)]):
        if (starts := starts - count) <= 0:
            return float(at - opened) / SECOND
    return rate.seconds
