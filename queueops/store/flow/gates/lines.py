"""``ordered_by``: only the head of a line may run. Every unfinished job of a line has a ``Place`` in it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from queueops.models import Place
from queueops.models.timers import TimerKind
from queueops.rules.flow import GateName
from queueops.rules.states import FINISHED, STOPPED, State
from queueops.store import db, timers
from queueops.store.flow.gates.base import Deployed, DueJob
from queueops.store.records import Change, JobRow
from queueops.store.vendors.base import Vendor, columns_of

_SWEEP_WINDOW = 200  # places that one round of the sweep reads
_HEAD = "FROM queueops_place p WHERE line = %s ORDER BY position, id LIMIT 1"
_HELD = "held"
_IDLE = (State.SCHEDULED, State.SUSPENDED, *STOPPED)


class Joining(NamedTuple):
    job_id: int
    line: str
    idle_until: int | None


class _Head(NamedTuple):
    job_id: int
    state: str | None  # _HELD while its line still holds it, and None if the job does not exist


@dataclass
class _Effects:
    """What some changes of jobs mean for their places."""

    left: dict[int, str] = field(default_factory=dict)  # the line, by job
    joined: list[Joining] = field(default_factory=list)
    started: list[int] = field(default_factory=list)
    idle_until: dict[int, int | None] = field(default_factory=dict)
    in_doubt: set[str] = field(default_factory=set)  # lines that another transaction may be changing too


class Lines:
    name = GateName.LINE

    def __init__(self) -> None:
        self._swept_to = ""

    def key_of(self, job: DueJob) -> str | None:
        return _line_of(job)

    def would_hold(self, tx: Vendor, jobs: Sequence[DueJob]) -> list[bool]:
        lines = list(filter(None, map(_line_of, jobs)))
        first = heads(tx, set(lines))
        answers = []
        for position, (job, line) in enumerate(zip(jobs, lines, strict=True)):
            itself = job.id if isinstance(job, JobRow) else -position  # A request has no id yet.
            head = first.setdefault(line, itself)
            answers.append(head != itself)
        return answers

    def refuse(self, tx: Vendor, candidates: Sequence[JobRow]) -> list[bool]:
        return self.would_hold(tx, candidates)

    def release(self, tx: Vendor, changes: Sequence[Change]) -> list[JobRow]:
        effects = _effects_of(changes, tx.now)
        tx.delete(Place, [*effects.left, *(each.job_id for each in effects.joined)])
        join(tx, effects.joined)
        tx.update(Place, {job_id: {"position": Place.STARTED} for job_id in effects.started})
        tx.update(Place, {job_id: {"idle_until": until} for job_id, until in effects.idle_until.items()})
        # Only a blocked head is locked. This may be a caller's long transaction, and another head may be running.
        new_heads = _heads_with_state(tx, set(effects.left.values()))
        held = {head.job_id: line for line, head in new_heads.items() if head.state == _HELD}
        locked = tx.lock_jobs(held, wait=False)
        busy = {line for job_id, line in held.items() if job_id not in locked}
        timers.set_in(tx, TimerKind.LINE, effects.in_doubt | busy)
        return list(filter(_is_held, locked.values()))

    def recheck(self, tx: Vendor, keys: Collection[str], deployed: Deployed) -> list[JobRow]:
        """Lock the heads that their lines still hold.

        Every head is locked, to prove that nobody is finishing it. Whoever finishes it later sees the jobs behind it.
        """
        first = heads(tx, keys)
        locked = tx.lock_jobs(first.values(), wait=False)
        busy = tx.existing_jobs(set(first.values()) - locked.keys())
        gone = []
        again_at = {}
        for line, head in first.items():
            if head in busy:
                again_at[line] = tx.now + timers.WHILE_LOCKED
            elif head not in locked or locked[head].state in FINISHED:
                # Somebody's own SQL has deleted or finished the job, and left its place behind.
                gone.append(head)
                again_at[line] = tx.now
        tx.delete(Place, gone)
        timers.set_at(tx, TimerKind.LINE, again_at)
        return list(filter(_is_held, locked.values()))

    def stranded(self, deployed: Deployed) -> Iterator[list[str]]:
        """Timers leave no line stranded, short of a change from outside. So a round looks at only a few."""
        with db.read() as tx:
            sql = f"SELECT line FROM queueops_place WHERE line > %s ORDER BY line LIMIT {_SWEEP_WINDOW}"
            lines = [line for (line,) in tx.fetch(sql, [self._swept_to])]
            self._swept_to = lines[-1] if len(lines) == _SWEEP_WINDOW else ""
            first = _heads_with_state(tx, set(lines))
        yield [line for line, head in first.items() if head.state in (_HELD, None, *FINISHED)]


def heads(tx: Vendor, lines: Collection[str]) -> dict[str, int]:
    """The id of the first job of each line that has any."""
    found = _row_of_each(tx, f"SELECT id {_HEAD}", lines)
    return {line: job_id for line, (job_id,) in found.items()}


def tails(tx: Vendor, lines: Collection[str]) -> dict[str, int]:
    """The last position in each line that has any job."""
    sql = "SELECT position FROM queueops_place WHERE line = %s ORDER BY position DESC LIMIT 1"
    return {line: position for line, (position,) in _row_of_each(tx, sql, lines).items()}


def join(tx: Vendor, jobs: Sequence[Joining]) -> None:
    rows = [{"id": job.job_id, "line": job.line, "position": job.job_id, "idle_until": job.idle_until} for job in jobs]
    if rows:
        tx.add(Place, columns_of(rows))


def idle_until(state: str, run_after: int, wakes_at: int | None) -> int | None:
    """Until when a job does nothing, even at the head of its line."""
    if state == State.SCHEDULED:
        return run_after
    if state == State.SUSPENDED:
        return wakes_at or Place.INDEFINITELY
    return Place.INDEFINITELY if state in STOPPED else None


def _effects_of(changes: Sequence[Change], now: int) -> _Effects:
    effects = _Effects()
    for change in changes:
        job = change.job
        state = change.values.get("state")
        line = _line_of(job)
        new_line = _line_of(change.after) if "flow_json" in change.values else line
        if new_line and new_line != line:
            effects.joined.append(Joining(job.id, new_line, _idle_after(change)))
        if not line:
            continue
        if state in FINISHED or new_line != line:
            effects.left[job.id] = line
            if job.state != State.RUNNING:  # The job behind it may be leaving at this very moment.
                effects.in_doubt.add(line)
            continue
        if state == State.RUNNING:
            effects.started.append(job.id)
        elif state == State.BLOCKED and change.values.get("gate", job.gate) == GateName.LINE:
            effects.in_doubt.add(line)
        if _is_idle(job, now) or state in _IDLE:
            effects.idle_until[job.id] = _idle_after(change)
    return effects


def _heads_with_state(tx: Vendor, lines: Collection[str]) -> dict[str, _Head]:
    state = f"CASE WHEN state = 'blocked' AND gate = '{GateName.LINE}' THEN '{_HELD}' ELSE state END"
    sql = f"SELECT id, (SELECT {state} FROM {tx.jobs('')} WHERE j.id = p.id) {_HEAD}"
    return {line: _Head(*row) for line, row in _row_of_each(tx, sql, lines).items()}


def _row_of_each(tx: Vendor, sql: str, lines: Collection[str]) -> dict[str, Sequence[Any]]:
    """The one row that a SELECT finds for each line. A line for which it finds none is left out."""
    found = tx.fetch_each(sql, [(line,) for line in lines])
    return {line: rows[0] for line, rows in zip(lines, found, strict=True) if rows}


def _line_of(job: DueJob) -> str | None:
    flow = job.flow
    return flow.line if flow else None


def _is_held(job: JobRow) -> bool:
    return job.state == State.BLOCKED and job.gate == GateName.LINE


def _is_idle(job: JobRow, now: int) -> bool:
    until = idle_until(job.state, job.run_after, job.wakes_at)
    return until is not None and until > now


def _idle_after(change: Change) -> int | None:
    job = change.after
    return idle_until(job.state, job.run_after, job.wakes_at)
