"""The rules that hold a due job back as ``blocked``. A job starts only when every gate lets it.

One gate at a time holds a job, and the job's ``limit_key`` says which. So no gate steps over another's jobs.
"""

import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from queueops.rules.flow import KEYS_HOLD, LINE_HOLD
from queueops.rules.states import Reason, State
from queueops.store.gates import backlogs, lines, rechecks
from queueops.store.gates.base import DueJob, Gate
from queueops.store.gates.lines import Lines
from queueops.store.gates.max_running import MaxRunning
from queueops.store.gates.rates import Rates
from queueops.store.records import Change, JobRow, NewJob
from queueops.store.vendors.base import Vendor

J = TypeVar("J", bound=DueJob)

LINES, RATES, MAX_RUNNING = Lines(), Rates(), MaxRunning()
GATES: Sequence[Gate] = (LINES, RATES, MAX_RUNNING)  # A job that several would hold waits at the first.
_AT_A_CLAIM: Sequence[Gate] = (LINES, MAX_RUNNING, RATES)
_LOCKS = 1024  # subjects share this many lock rows, so the table needs no pruning


def holds_for(tx: Vendor, jobs: Sequence[DueJob], gates: Sequence[Gate] = GATES) -> list[str | None]:
    """For each of these jobs, which are falling due: the key under which it is to be held, or None if it is ready."""
    return _ask(jobs, gates, lambda gate, asked: gate.would_hold(tx, asked))


def refuse(tx: Vendor, candidates: Sequence[JobRow]) -> dict[int, str]:
    """The candidates that must not start, by id, with the key under which each is held. The others must now start."""
    if not (gated := [job for job in candidates if job.limit_size or job.flow_json]):
        return {}
    # All locks at once and in one order, so that workers cannot deadlock.
    subjects = {subject for gate in GATES for job in gated if (subject := gate.subject(job))}
    if subjects:
        tx.lock(sorted({zlib.crc32(subject.encode()) % _LOCKS for subject in subjects}))
    holds = _ask(gated, _AT_A_CLAIM, lambda gate, asked: gate.refuse(tx, asked))
    return {job.id: hold for job, hold in zip(gated, holds, strict=True) if hold}


def _ask(jobs: Sequence[J], gates: Sequence[Gate], question: Callable[[Gate, list[J]], list[bool]]) -> list[str | None]:
    """Each gate is asked about the jobs that those before it have let through."""
    holds: list[str | None] = [None] * len(jobs)
    gated = [position for position, job in enumerate(jobs) if job.flow or job.limit]
    for gate in gates if gated else ():
        subjects = {i: subject for i in gated if not holds[i] and (subject := gate.subject(jobs[i]))}
        answers = question(gate, [jobs[i] for i in subjects]) if subjects else []
        for (position, subject), held in zip(subjects.items(), answers, strict=True):
            holds[position] = gate.hold(subject) if held else None
    return holds


def key_columns(job: DueJob, hold: str | None = None) -> tuple[str | None, int | None]:
    """``limit_key`` and ``limit_size``. A job that nothing holds is counted under its limit, or else under its rate."""
    if (limit := job.limit) and hold in (None, limit.key):
        return limit
    return hold or RATES.subject(job), None


def waiting(tx: Vendor, job: JobRow, hold: str | None) -> dict[str, Any]:
    """The column values of a due job that waits under this hold, or as ready."""
    values: dict[str, Any] = {"state": State.BLOCKED if hold else State.READY, "changed_at": tx.now}
    if job.flow_json or KEYS_HOLD in (hold, job.limit_key):
        values["limit_key"], values["limit_size"] = key_columns(job, hold)
    if job.reason == Reason.SUSPENDED:
        values["reason"] = ""
    return values


def note_new(tx: Vendor, jobs: Sequence[tuple[int, DueJob, NewJob]]) -> None:
    """Each is the id, the request and the row of a job that has just been inserted."""
    places = []
    blocked: dict[str, set[str]] = {LINES.name: set(), RATES.name: set()}
    for job_id, request, new in jobs:
        state, hold = new.terms.state, new.terms.limit_key
        if line := LINES.subject(request):
            places.append((job_id, line, new.run_after(tx.now) if state == State.SCHEDULED else None))
        if state == State.BLOCKED and hold and not new.terms.limit_size:
            gate, subject = (LINES, line or "") if hold == LINE_HOLD else (RATES, hold)
            blocked[gate.name].add(subject)
    with tx.together():
        lines.join(tx, places)
        for name, subjects in blocked.items():
            noted = tx.rechecks_of_new_jobs.setdefault(name, set())  # One is enough, however many batches follow.
            rechecks.add_now(tx, name, subjects - noted)
            noted |= subjects


def release(tx: Vendor, changes: Sequence[Change]) -> Iterator[list[Change]]:
    """The moves of the jobs for which these changes have made room. Apply each list before asking for the next."""
    if gated := [each for each in changes if each.job.limit_size or each.job.flow_json or "flow_json" in each.values]:
        for gate in GATES:
            if released := gate.release(tx, gated):
                yield let_through(tx, gate, released)


def let_through(tx: Vendor, gate: Gate, jobs: Sequence[JobRow]) -> list[Change]:
    """The moves of jobs that this gate has released: each becomes ready, or waits at another gate."""
    stepping = gate is not LINES and any(map(backlogs.may_hide_others, jobs))  # then it took more than it has room for
    holds = holds_for(tx, jobs, [*(other for other in GATES if other is not gate), *[gate] * stepping])
    moved = [(job, hold) for job, hold in zip(jobs, holds, strict=True) if hold != job.limit_key]
    # A job that has gone to another gate has left its room to those behind it.
    passed_on = [job for job, hold in moved if hold == LINE_HOLD or (hold and stepping)]
    rechecks.add_now(tx, gate.name, {subject for job in passed_on if (subject := gate.subject(job))})
    return [Change(job, waiting(tx, job, hold)) for job, hold in moved]
