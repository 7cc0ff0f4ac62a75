"""Whether the queue is doing its work, for probes and metrics. Every read here is capped, so it stays cheap."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum, auto

from queueops.conf import config
from queueops.fields import SECOND, to_micros
from queueops.identity import judge
from queueops.models import Worker
from queueops.queries import counts as census
from queueops.rules.liveness import Verdict
from queueops.rules.states import State
from queueops.store import db, queues


@dataclass(frozen=True)
class Thresholds:
    """What counts as healthy. None turns a check off."""

    min_workers: int = 1
    max_wait: float | None = 300  # seconds that a due job has waited; paused queues are left out
    max_ready: int | None = None
    max_dead: int | None = None
    max_quarantined: int | None = None
    queues: Collection[str] = ()  # empty: all of them
    host: str | None = None  # count only the workers on this host


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    value: float
    limit: float
    message: str


class Presence(StrEnum):
    LIVE = auto()
    STOPPING = auto()
    SILENT = auto()  # its heartbeat has expired
    DEAD = auto()


def check(thresholds: Thresholds | None = None) -> list[Check]:
    """One result for each check that is on. A database error passes through."""
    thresholds = thresholds or Thresholds()
    checks = list(_check_workers(thresholds))
    if thresholds.max_wait is not None:
        checks.append(_check_wait(thresholds.max_wait, thresholds.queues))
    for state, most in (
        (State.READY, thresholds.max_ready),
        (State.DEAD, thresholds.max_dead),
        (State.QUARANTINED, thresholds.max_quarantined),
    ):
        if most is not None:
            checks.append(_check_count(state, most, thresholds.queues))
    # Recovery takes an expired lease within seconds. One that stays means that no worker is recovering.
    stuck = expired_leases(for_seconds=config().lease)
    count = sum(stuck[queue] for queue in thresholds.queues or stuck)
    return [*checks, Check("leases", not count, count, 0, f"expired leases that nobody has recovered: {count}")]


def workers() -> list[tuple[Worker, Presence]]:
    now = db.now()
    return [(worker, presence_of(worker, now)) for worker in db.rows(Worker).order_by("id")]


def presence_of(worker: Worker, now: datetime) -> Presence:
    if judge(worker, now).verdict is Verdict.DEAD:
        return Presence.DEAD
    if to_micros(worker.expires_at) <= to_micros(now):
        return Presence.SILENT
    return Presence.STOPPING if worker.stopping else Presence.LIVE


def depths(states: Iterable[State], cap: int = census.CAP) -> Counter[tuple[State, str]]:
    """How many jobs each queue has in each state, up to ``cap``."""
    found: Counter[tuple[State, str]] = Counter()
    with db.read() as tx:
        for state, queue in {name[:2] for name in census.names(states)}:
            found[state, queue] = tx.count("census", f"state = '{state}' AND queue = %s", [queue], cap)
    return found


def oldest_waits() -> dict[str, float]:
    """By queue, for how many seconds its oldest due job has waited for a worker."""
    since = [(group.queue, to_micros(group.since)) for group in census.groups([State.READY], cap=1)]
    with db.read() as tx:
        # Only a worker with a free slot makes a due job ready, so with none the wait would otherwise be invisible.
        since += tx.fetch(
            f"SELECT queue, MIN(run_after) FROM (SELECT queue, run_after FROM {tx.jobs('scheduled')} "
            "WHERE state = 'scheduled' AND run_after <= %s ORDER BY run_after LIMIT %s) due GROUP BY queue",
            [tx.now, census.CAP],
        )
    waits: dict[str, float] = {}
    for queue, moment in since:
        waits[queue] = max(waits.get(queue, 0), (tx.now - moment) / SECOND)
    return waits


def expired_leases(for_seconds: float = 0) -> Counter[str]:
    """By queue, the running jobs whose lease ran out at least that long ago."""
    with db.read() as tx:
        sql = f"SELECT queue FROM {tx.jobs('recent')} WHERE state = 'running' AND lease_expires_at <= %s"
        return Counter(queue for (queue,) in tx.fetch(sql, [tx.now - round(for_seconds * SECOND)]))


def _check_workers(thresholds: Thresholds) -> Iterator[Check]:
    least, host = thresholds.min_workers, thresholds.host
    live = [worker for worker, presence in workers() if presence is Presence.LIVE and host in (None, worker.host)]
    for queue in thresholds.queues or [""]:
        count = sum(not queue or worker.serves(queue) for worker in live)
        which = (f" on {host}" if host else "") + (f" that serve {queue}" if queue else "")
        yield Check("workers", count >= least, count, least, f"live workers{which}: {count} (at least {least})")


def _check_wait(most: float, only: Collection[str]) -> Check:
    paused = set(queues.paused().values_list("queue", flat=True))
    waits = {queue: wait for queue, wait in oldest_waits().items() if queue not in paused}
    wait, queue = max(((waits[queue], queue) for queue in only or waits if queue in waits), default=(0.0, ""))
    said = f"the oldest due job has waited {wait:,.0f} s in {queue}" if queue else "no due job is waiting"
    return Check("wait", wait <= most, wait, most, f"{said} (at most {most:g} s)")


def _check_count(state: State, most: int, only: Collection[str]) -> Check:
    cap = min(max(most + 1, census.CAP), 2**63 - 1)
    counts = [count for (_, queue), count in depths([state], cap).items() if not only or queue in only]
    said = f"{state} jobs: {sum(counts):,}{'+' * (cap in counts)} (at most {most:,})"
    return Check(state.value, sum(counts) <= most, sum(counts), most, said)
