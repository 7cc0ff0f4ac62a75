"""What holds jobs back: each line, rate and limit that has blocked jobs. Every read is bounded."""

from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from queueops.fields import from_micros
from queueops.models import Job, Place
from queueops.queries.figures.counts import Size
from queueops.queries.flow import blocked, lines
from queueops.queries.flow.blocked import Blocked
from queueops.queries.flow.lines import Head
from queueops.queries.snapshot import Snapshot
from queueops.rules.flow import GateName, Hold
from queueops.rules.states import State
from queueops.store import db

_MOST_PROBED = 200  # keys of each gate
CAP = lines.CAP


class _Oldest(NamedTuple):
    """The job that a hold has held for longest."""

    since: int  # microseconds
    job_id: int


@dataclass(frozen=True)
class HeldJobs:
    """The jobs of one hold."""

    gate: str
    key: str
    oldest: Job  # the one that has been held for longest
    since: datetime
    size: Size  # For a line, all the jobs behind its head, whether they are due or not.
    head: Head | None  # of a line


@dataclass(frozen=True)
class Holds:
    listed: list[HeldJobs]  # the longest wait first
    found: int
    complete: bool  # If not, there may be others, and they may have waited longer than some of these.


def read(snapshot: Snapshot, most: int) -> Holds:
    """Up to ``most`` holds, the longest wait first."""
    with db.read():
        found, complete = _find_holds()
        holds = sorted(found, key=lambda hold: found[hold])[:most]
        line_names = [hold.key for hold in holds if hold.gate == GateName.LINE]
        heads = {Hold(GateName.LINE, line): ids[0] for line, ids in lines.first_ids(line_names, 1).items()}
        sizes = {Hold(GateName.LINE, line): size for line, size in lines.behind_heads(line_names).items()}
        sizes |= blocked.sizes([hold for hold in holds if hold.gate != GateName.LINE], CAP)
        jobs = blocked.jobs([*heads.values(), *(found[hold].job_id for hold in holds)])
    listed = []
    for hold in holds:
        job = jobs.get(found[hold].job_id)
        head = jobs.get(heads.get(hold, 0))
        lacks_head = hold.gate == GateName.LINE and not head
        if not job or not sizes[hold].number or lacks_head:
            continue  # The hold has emptied this moment.
        held = HeldJobs(
            gate=hold.gate,
            key=hold.key,
            oldest=job,
            since=from_micros(found[hold].since),
            size=sizes[hold],
            head=lines.head_of(head, snapshot) if head else None,
        )
        listed.append(held)
    emptied = len(holds) - len(listed)
    return Holds(listed=listed, found=len(found) - emptied, complete=complete)


def _find_holds() -> tuple[dict[Hold, _Oldest], bool]:
    """The holds that have blocked jobs, and whether those are all of them."""
    found: dict[Hold, _Oldest] = {}
    oldest = blocked.oldest()
    _add_holds_of(found, oldest)
    if len(oldest) < blocked.MOST_OLDEST:
        return found, True
    # A few holds may have all of the oldest jobs, so the others are sought by name.
    complete = True
    for gate in GateName:
        if not _probe(found, gate):
            complete = False
    return found, complete


def _add_holds_of(found: dict[Hold, _Oldest], jobs: list[Blocked]) -> None:
    for job in jobs:
        found.setdefault(job.hold, _Oldest(job.since, job.id))


def _probe(found: dict[Hold, _Oldest], gate: GateName) -> bool:
    """Add this gate's holds, each with its next job. Returns whether that was all of them."""
    with db.read() as tx:
        all_keys = tx.distinct("gated", State.BLOCKED, "gate_key", where=f"AND gate = '{gate}'")
        keys = list(islice(all_keys, _MOST_PROBED))
    complete = len(keys) < _MOST_PROBED
    if gate is GateName.LINE and not complete:  # The lines that need a person must not be missed.
        idle_lines, _ = lines.with_idle_job(Place.INDEFINITELY, Place.INDEFINITELY)
        keys += idle_lines
    new_holds = {Hold(gate.value, key) for key in keys} - found.keys()
    _add_holds_of(found, blocked.first_of_each(new_holds))
    return complete
