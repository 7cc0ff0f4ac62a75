"""Whether the queue is doing its work, for probes. Every read here is capped, so it stays cheap."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from queueops.conf import config
from queueops.queries.figures import counts, oldest_wait
from queueops.queries.jobs import leases
from queueops.queries.snapshot import Snapshot
from queueops.queries.workers import Status
from queueops.rules.states import State
from queueops.store.upkeep import origin


@dataclass(frozen=True)
class Thresholds:
    """What counts as healthy. `None` turns a check off.

    Attributes:
        min_workers: At least so many workers are live.
        max_wait: No due job has waited more seconds, in a queue that is not paused. Default: `MAX_WAIT`.
        max_ready: At most so many jobs are ready.
        max_dead: At most so many are dead.
        max_quarantined: At most so many are quarantined.
        queues: Look only at these, and want `min_workers` for each. Default: all.
        host: Count only the workers on this host, with those on standby or late.
    """

    min_workers: int = 1
    max_wait: float | None = field(default_factory=lambda: config().max_wait)
    max_ready: int | None = None
    max_dead: int | None = None
    max_quarantined: int | None = None
    queues: Collection[str] = ()
    host: str | None = None


@dataclass(frozen=True)
class Check:
    """How one check came out: `value` was measured against `limit`, and `message` says so in words."""

    name: str
    ok: bool
    value: float
    limit: float
    message: str


def check(thresholds: Thresholds | None = None) -> list[Check]:
    """One result for each check that is on. A database error passes through."""
    thresholds = thresholds or Thresholds()
    snapshot = Snapshot()
    queues = thresholds.queues or [""]  # With none named, a worker of any queue counts.
    checks = [_check_workers(thresholds.min_workers, thresholds.host, queue, snapshot) for queue in queues]
    if origin.is_a_copy():
        checks.append(Check("database", False, 1, 0, origin.ADVICE))
    if thresholds.max_wait is not None:
        checks.append(_check_wait(thresholds.max_wait, thresholds.queues, snapshot))
    for state, most in (
        (State.READY, thresholds.max_ready),
        (State.DEAD, thresholds.max_dead),
        (State.QUARANTINED, thresholds.max_quarantined),
    ):
        if most is not None:
            checks.append(_check_count(state, most, thresholds.queues))
    return [*checks, _check_leases(thresholds.queues, snapshot)]


def _check_workers(least: int, host: str | None, queue: str, snapshot: Snapshot) -> Check:
    found = Counter(
        each.status
        for each in snapshot.workers
        if host in (None, each.worker.host) and (not queue or each.worker.serves(queue))
    )
    count = found[Status.LIVE]
    which = (f" on {host}" if host else "") + (f" that serve {queue}" if queue else "")
    said = f"live workers{which}: {count}"
    if host:
        # A host's own probe asks whether to restart its worker. That would go on for ever with a sound standby, and
        # would kill the jobs of a worker that is late but still has its leases.
        count += found[Status.STANDBY] + found[Status.LATE]
        if standby := found[Status.STANDBY]:
            said += f", and {standby} on standby"
    if late := found[Status.LATE]:
        said += f", and {late} late"
    if broken := found[Status.BROKEN]:
        said += f", and {broken} whose executors cannot start"
    return Check("workers", count >= least, count, least, f"{said} (at least {least})")


def _check_wait(most: float, only: Collection[str], snapshot: Snapshot) -> Check:
    oldest = {queue: wait for queue, wait in oldest_wait.by_queue(snapshot.now).items() if queue not in snapshot.pauses}
    wait, queue = max(((oldest[queue], queue) for queue in only or oldest if queue in oldest), default=(0.0, ""))
    said = f"the oldest due job has waited {wait:,.0f} s in {queue}" if queue else "no due job is waiting"
    return Check("wait", wait <= most, wait, most, f"{said} (at most {most:g} s)")


def _check_count(state: State, most: int, only: Collection[str]) -> Check:
    cap = min(max(most + 1, counts.CAP), 2**63 - 1)  # enough to see that it is over, and no more than SQL can take
    sizes = [count for (_, queue), count in counts.by_queue([state], cap).items() if not only or queue in only]
    total = sum(sizes)
    said = f"{state} jobs: {total:,}{'+' if cap in sizes else ''} (at most {most:,})"
    return Check(state.value, total <= most, total, most, said)


def _check_leases(only: Collection[str], snapshot: Snapshot) -> Check:
    """Recovery takes an expired lease within seconds. One that stays means that no worker is recovering."""
    stuck = leases.expired_by_queue(snapshot.now, for_seconds=config().lease)
    count = sum(stuck[queue] for queue in set(only or stuck))
    return Check("leases", not count, count, 0, f"expired leases that nobody has recovered: {count}")
