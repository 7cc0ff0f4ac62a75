"""When a rate will let a job start. It is an estimate: jobs of a higher priority may yet arrive, or slots be busy."""

from dataclasses import dataclass

from queueops.fields import SECOND, to_micros
from queueops.models import Job
from queueops.queries.figures.counts import CAP
from queueops.queries.snapshot import Snapshot
from queueops.rules.flow import GateName, Rate
from queueops.store import db
from queueops.store.flow.gates import backlogs
from queueops.store.flow.gates.rates import windows
from queueops.store.vendors.base import GATE_ORDER, Vendor

_MOST_QUEUES = 20


@dataclass(frozen=True)
class Turn:
    seconds: float
    capped: bool  # There are more jobs ahead than were counted, so it will be later.


def turn_of(job: Job, rate: Rate, snapshot: Snapshot) -> Turn:
    with db.read() as tx:
        ahead = _ahead_of(tx, job, rate.key, snapshot)
        let_through = f"state = 'ready' AND gate = '{GateName.RATE}' AND gate_key = %s"
        for _ in snapshot.pauses:
            let_through += " AND queue <> %s"
        ahead += tx.count("gated", let_through, [rate.key, *snapshot.pauses], CAP)
        return Turn(wait_behind(ahead, rate, to_micros(snapshot.now)), ahead >= CAP)


def wait_behind(ahead: int, rate: Rate, now: int) -> float:
    """Seconds until the rate has room for a job that has so many others before it."""
    with db.read() as tx:
        used = windows(tx, [rate])[rate.key].used
        # Each window lets `size` jobs through, and each of those takes the place of one start in the window before.
        whole_windows, place = divmod(ahead, rate.size)
        first = _until_gone(tx, rate, used - rate.size + place + 1, now)
    return first + whole_windows * rate.seconds


def _ahead_of(tx: Vendor, job: Job, key: str, snapshot: Snapshot) -> int:
    """How many jobs that the rate holds come before this one, in the queues where a job can start."""
    held = backlogs.held_by(tx, GateName.RATE)
    due = to_micros(job.run_after)
    earlier = "priority > %s OR (priority = %s AND (run_after < %s OR (run_after = %s AND id < %s)))"
    next_queue = f"SELECT queue {held} AND queue > %s ORDER BY queue LIMIT 1"
    ahead = 0
    queue = ""
    for _ in range(_MOST_QUEUES):
        if ahead >= CAP:
            break
        rows = tx.fetch(next_queue, [key, queue])
        if not rows:
            break
        [(queue,)] = rows
        if not snapshot.is_stalled(queue):
            front = f"SELECT priority, run_after, id {held} AND queue = %s {GATE_ORDER} LIMIT {CAP - ahead}"
            params = [key, queue, job.priority, job.priority, due, due, job.id]
            [(count,)] = tx.fetch(f"SELECT COUNT(*) FROM ({front}) front WHERE {earlier}", params)
            ahead += count
    return ahead


def _until_gone(tx: Vendor, rate: Rate, starts: int, now: int) -> float:
    """Seconds until so many of the starts in the present window have left it."""
    if starts <= 0:
        return 0
    opened = now - rate.seconds * SECOND
    uses = "FROM queueops_rateuse WHERE rate_key = %s AND at > %s"
    sql = f"SELECT at, total_after - total_before {uses} ORDER BY at LIMIT %s"
    for at, count in tx.fetch(sql, [rate.key, opened, min(starts, CAP)]):
        starts -= count
        if starts <= 0:
            return float(at - opened) / SECOND
    return rate.seconds
