"""The rules that hold a due job back as ``blocked``. A job starts only when every gate lets it.

One gate at a time holds a job, and the job's ``gate`` and ``gate_key`` say which. So no gate steps over another's jobs.
"""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from queueops.models.timers import TimerKind
from queueops.rules.flow import GateName, Hold
from queueops.rules.states import State
from queueops.store import timers
from queueops.store.flow.gates import backlogs, lines
from queueops.store.flow.gates.base import DueJob, Gate
from queueops.store.flow.gates.lines import Lines
from queueops.store.flow.gates.max_running import MaxRunning
from queueops.store.flow.gates.rates import Rates
from queueops.store.records import Change, JobRow, NewJob
from queueops.store.vendors.base import Vendor

J = TypeVar("J", bound=DueJob)

LINES = Lines()
RATES = Rates()
MAX_RUNNING = MaxRunning()
GATES: Sequence[Gate] = (LINES, RATES, MAX_RUNNING)  # A job that several would hold waits at the first.
BY_NAME: Mapping[str, Gate] = {gate.name: gate for gate in GATES}
_AT_A_CLAIM: Sequence[Gate] = (LINES, MAX_RUNNING, RATES)  # A rate counts the starts that it allows, so it goes last.
_LOCKS = 1024  # All gate keys share this many lock rows, so that table needs no pruning.


class Inserted(NamedTuple):
    id: int
    request: DueJob
    row: NewJob


def holds_for(tx: Vendor, jobs: Sequence[DueJob], gates: Sequence[Gate] = GATES) -> list[Hold | None]:
    """For each of these jobs, which are falling due: where it is to be held, or None if it is ready."""
    return _ask(jobs, gates, lambda gate, asked: gate.would_hold(tx, asked))


def refuse(tx: Vendor, candidates: Sequence[JobRow]) -> dict[int, Hold]:
    """The candidates that must not start, by id, with where each is held. The others must now start."""
    gated = [job for job in candidates if job.flow_json]
    if not gated:
        return {}
    keys = {gate.key_of(job) for gate in GATES for job in gated}
    locks = {zlib.crc32(key.encode()) % _LOCKS for key in keys if key}
    if locks:
        tx.lock(sorted(locks))  # all at once and in one order, so that workers cannot deadlock
    holds = _ask(gated, _AT_A_CLAIM, lambda gate, asked: gate.refuse(tx, asked))
    return {job.id: hold for job, hold in zip(gated, holds, strict=True) if hold}


def _ask(jobs: Sequence[J], gates: Sequence[Gate], is_held: Callable[[Gate, list[J]], list[bool]]) -> list[Hold | None]:
    """Each gate is asked about the jobs that the gates before it have let through."""
    holds: list[Hold | None] = [None] * len(jobs)
    gated = [position for position, job in enumerate(jobs) if job.flow]
    if not gated:
        return holds
    for gate in gates:
        keys = {}
        for position in gated:
            key = gate.key_of(jobs[position])
            if key and not holds[position]:
                keys[position] = key
        if not keys:
            continue
        answers = is_held(gate, [jobs[position] for position in keys])
        for (position, key), held in zip(keys.items(), answers, strict=True):
            if held:
                holds[position] = Hold(gate.name.value, key)
    return holds


def columns(job: DueJob, hold: Hold | None = None) -> dict[str, Any]:
    """The job's ``gate`` and ``gate_key``. A job that nothing holds is counted by its limit, or else by its rate."""
    if hold:
        return {"gate": hold.gate, "gate_key": hold.key}
    if job.flow:
        for gate in (MAX_RUNNING, RATES):
            key = gate.key_of(job)
            if key:
                return {"gate": gate.name.value, "gate_key": key}
    return {"gate": None, "gate_key": None}


def waiting(tx: Vendor, job: JobRow, hold: Hold | None) -> dict[str, Any]:
    """The column values of a due job that is blocked at this hold or, without one, is ready."""
    values: dict[str, Any] = {"state": State.BLOCKED if hold else State.READY, "changed_at": tx.now}
    if job.flow_json or job.gate or hold:
        at_gate = columns(job, hold)
        if (at_gate["gate"], at_gate["gate_key"]) != (job.gate, job.gate_key):
            values |= at_gate
    return values


def note_new(tx: Vendor, jobs: Sequence[Inserted]) -> None:
    """Give new jobs their places in their lines. For those that a line or a rate holds, set a timer."""
    places = []
    holds = set()
    for job in jobs:
        terms = job.row.terms
        line = LINES.key_of(job.request)
        if line:
            idle_until = lines.idle_until(terms.state, job.row.run_after(tx.now), None)
            places.append(lines.Joining(job.id, line, idle_until))
        if terms.state == State.BLOCKED and terms.gate and terms.gate_key:
            holds.add(Hold(terms.gate, terms.gate_key))
    holds -= tx.holds_with_timer  # One timer is enough, however many chunks of jobs follow.
    tx.holds_with_timer |= holds
    with tx.together():
        lines.join(tx, places)
        for kind in (TimerKind.LINE, TimerKind.RATE):
            timers.set_in(tx, kind, [hold.key for hold in holds if hold.gate == kind])


def release(tx: Vendor, changes: Sequence[Change]) -> Iterator[list[Change]]:
    """The moves of the jobs for which these changes have made room. Apply each list before asking for the next."""
    gated = [change for change in changes if change.job.flow_json or "flow_json" in change.values]
    if not gated:
        return
    for gate in GATES:
        released = gate.release(tx, gated)
        if released:
            yield let_through(tx, gate, released)


def let_through(tx: Vendor, gate: Gate, jobs: Sequence[JobRow]) -> list[Change]:
    """The moves of jobs that this gate has released: each becomes ready, or waits at another gate."""
    to_ask = [other for other in GATES if other is not gate]
    took_too_many = gate is not LINES and any(map(backlogs.may_hide_others, jobs))
    if took_too_many:
        to_ask.append(gate)
    moves = []
    with_room_left = set()
    for job, hold in zip(jobs, holds_for(tx, jobs, to_ask), strict=True):
        if hold == job.hold:
            continue
        moves.append(Change(job, waiting(tx, job, hold)))
        key = gate.key_of(job)
        # A job that has gone to another gate has left its room to the jobs behind it.
        if key and hold and (took_too_many or hold.gate == GateName.LINE):
            with_room_left.add(key)
    timers.set_in(tx, TimerKind(gate.name), with_room_left)
    return moves
