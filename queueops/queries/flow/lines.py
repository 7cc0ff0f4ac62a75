"""The lines of ``ordered_by``: who is at the head of each, and which heads keep their lines from moving."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from queueops.fields import SECOND, to_micros
from queueops.models import Job, Place
from queueops.queries.figures.counts import Size
from queueops.queries.flow import blocked
from queueops.queries.snapshot import Snapshot
from queueops.rules.states import STOPPED, WAITING, State
from queueops.store import db
from queueops.store.flow.gates.lines import idle_until

CAP = 1_000  # jobs of one line that are counted
MOST_STALLED = 200
FRONT = 6  # jobs of a line that are looked at to learn whether one is due
_MOST_IDLE = 2_000  # idle jobs that one search for stalled heads looks at
_IN_ORDER = "FROM queueops_place WHERE line = %s ORDER BY position, id"


class FrontJob(NamedTuple):
    """A job near the front of a line. The times are microseconds."""

    id: int
    state: str
    enqueued_at: int
    changed_at: int
    run_after: int
    queue: str
    task: str
    wakes_at: int | None

    @property
    def suspended(self) -> bool:
        return self.state == State.SUSPENDED

    @property
    def idle_until(self) -> int:
        return idle_until(self.state, self.run_after, self.wakes_at) or 0


@dataclass(frozen=True)
class Head:
    job: Job
    paused: bool  # `paused` and `unserved` are about the job's queue, and only true while the job waits.
    unserved: bool


@dataclass(frozen=True)
class Stalled:
    """Lines whose heads are in the way of other jobs. The times are microseconds."""

    count: int
    capped: bool
    head: Job  # of the line that has been stalled for longest
    behind: Size  # that head
    since: int
    latest: int  # when a line last became stalled
    latest_head: Job


class _StalledLine(NamedTuple):
    since: int  # microseconds
    head_id: int
    name: str


def first_ids(names: Collection[str], most: int) -> dict[str, list[int]]:
    """The jobs of each line that has any, from its head on."""
    with db.read() as tx:
        found = tx.fetch_each(f"SELECT position, id {_IN_ORDER} LIMIT {most:d}", [(name,) for name in names])
    ids = {}
    for name, rows in zip(names, found, strict=True):
        if rows:
            ids[name] = [job_id for _position, job_id in sorted(rows)]
    return ids


def fronts(names: Collection[str], most: int = FRONT) -> dict[str, list[FrontJob]]:
    """The first jobs of each line. A line is left out if one of them has been deleted between the two reads."""
    with db.read() as tx:
        ids = first_ids(names, most)
        if not ids:
            return {}
        sql = f"SELECT {', '.join(FrontJob._fields)} FROM {tx.jobs('')} WHERE id {tx.IN_IDS}"
        rows = tx.fetch(sql, [tx.ids(job_id for each in ids.values() for job_id in each)])
    jobs = {job.id: job for job in map(FrontJob._make, rows)}
    found = {}
    for name, line_ids in ids.items():
        if all(job_id in jobs for job_id in line_ids):
            found[name] = [jobs[job_id] for job_id in line_ids]
    return found


def behind_heads(names: Collection[str]) -> dict[str, Size]:
    """How many jobs each line has behind its head, up to ``CAP``."""
    with db.read() as tx:
        sql = f"SELECT COUNT(*) FROM (SELECT 1 AS one {_IN_ORDER} LIMIT {CAP + 1}) capped"
        found = tx.fetch_each(sql, [(name,) for name in names])
    return {name: Size(max(size - 1, 0), size > CAP) for name, [(size,)] in zip(names, found, strict=True)}


def behind(job: Job) -> Size | None:
    """The jobs behind this one, if it is the head of a line and there are any."""
    line = job.flow.line if job.flow else None
    if not line or first_ids([line], 1).get(line) != [job.id]:
        return None
    size = behind_heads([line])[line]
    return size if size.number else None


def head_of(job: Job, snapshot: Snapshot) -> Head:
    waits = job.state in WAITING
    return Head(
        job=job,
        paused=waits and job.queue in snapshot.pauses,
        unserved=waits and not snapshot.serving(job.queue),
    )


def stopped() -> Stalled | None:
    """The lines whose head is dead or quarantined, and has a job behind it."""
    candidates, capped = with_idle_job(Place.INDEFINITELY, Place.INDEFINITELY)
    found = []
    for name, (head, *rest) in fronts(candidates, 2).items():
        if rest and head.state in STOPPED:
            since = max(head.changed_at, rest[0].enqueued_at)
            found.append(_StalledLine(since, head.id, name))
    return _summed_up(found, capped)


def delayed(now: datetime, seconds: float) -> Stalled | None:
    """The lines whose head is scheduled more than ``seconds`` ahead, and has a due job behind it.

    A suspended head may resume at any moment, so it counts only once it has held that job up for as long.
    """
    horizon = to_micros(now) + round(seconds * SECOND)
    candidates, capped = with_idle_job(min(horizon, Place.INDEFINITELY) + 1, Place.INDEFINITELY - 1)
    endless, may_be_more = with_idle_job(Place.INDEFINITELY, Place.INDEFINITELY)
    found = []
    for name, (head, *rest) in fronts({*candidates, *endless}).items():
        due = [each.changed_at for each in rest if each.state == State.BLOCKED]
        if not (due and head.state in WAITING and head.idle_until > horizon):
            continue
        since = max(head.changed_at, min(due))
        if not head.suspended or to_micros(now) - since > seconds * SECOND:
            found.append(_StalledLine(since, head.id, name))
            if may_be_more and head.suspended:
                capped = True
    return _summed_up(found, capped)


def with_idle_job(earliest: int, latest: int) -> tuple[list[str], bool]:
    """Lines of several jobs, one of which is idle until a time in this range, and whether there may be more of them.

    A scheduled job is idle until it is due. One that is dead, quarantined or suspended without a deadline is idle
    indefinitely.
    """
    idle = "SELECT id, line FROM queueops_place WHERE idle_until BETWEEN %s AND %s ORDER BY idle_until DESC"
    other = "SELECT 1 FROM queueops_place other WHERE other.line = idle.line AND other.id <> idle.id LIMIT 1"
    with db.read() as tx:
        rows = tx.fetch(f"SELECT line, ({other}) FROM ({idle} LIMIT {_MOST_IDLE}) idle", [earliest, latest])
        found = sorted({line for line, has_other in rows if has_other})
        has_more_idle = len(rows) >= _MOST_IDLE
        if has_more_idle:
            # Idle jobs that are in nobody's way must not hide one that is, so look from the other side too.
            waiting = _distinct(each.line for each in blocked.oldest() if each.line)
            found = _distinct([*waiting[: MOST_STALLED // 2], *found, *waiting])
    return found[:MOST_STALLED], has_more_idle or len(found) > MOST_STALLED


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))


def _summed_up(found: list[_StalledLine], capped: bool) -> Stalled | None:
    if not found:
        return None
    oldest = min(found)
    latest = max(found)
    heads = blocked.jobs({oldest.head_id, latest.head_id})
    head = heads.get(oldest.head_id)
    if not head:
        return None
    return Stalled(
        count=len(found),
        capped=capped,
        head=head,
        behind=behind_heads([oldest.name])[oldest.name],
        since=oldest.since,
        latest=latest.since,
        latest_head=heads.get(latest.head_id, head),
    )
