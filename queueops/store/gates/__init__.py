"""The rules that hold a due job back as ``blocked``. A job starts only when every gate lets it."""

from collections.abc import Iterator, Sequence

from queueops.rules.states import State
from queueops.store.gates.base import DueJob, Gate
from queueops.store.gates.max_running import MaxRunning
from queueops.store.records import Change, JobRow
from queueops.store.vendors.base import Vendor

# Every transaction asks them in this order, so their locks cannot deadlock.
GATES: Sequence[Gate] = (MaxRunning(),)


def states_for(tx: Vendor, jobs: Sequence[DueJob]) -> list[State]:
    """Whether each of these jobs, which are falling due, is to wait as ready or as blocked."""
    held = {position for gate in GATES for position in gate.would_hold(tx, jobs)}
    return [State.BLOCKED if position in held else State.READY for position in range(len(jobs))]


def refuse(tx: Vendor, candidates: Sequence[JobRow]) -> set[int]:
    refused: set[int] = set()
    for gate in GATES:
        refused |= gate.refuse(tx, [job for job in candidates if job.id not in refused])
    return refused


def release(tx: Vendor, changes: Sequence[Change]) -> list[JobRow]:
    return list({job.id: job for gate in GATES for job in gate.release(tx, changes)}.values())


def stranded() -> Iterator[list[int]]:
    for gate in GATES:
        yield from gate.stranded()
