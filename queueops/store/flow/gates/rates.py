"""``rate``: no window of the rate's length holds more claims than its size.

Each claim is recorded as a ``RateUse``, so the window slides, and an idle hour saves nothing up. Each queue keeps as
many jobs ready as the window has room for. Room comes with time alone, so a timer is set for when it does.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from queueops.fields import SECOND
from queueops.models import RateUse
from queueops.models.timers import TimerKind
from queueops.rules.flow import GateName, Rate
from queueops.rules.states import State
from queueops.store import db, timers
from queueops.store.flow.gates import backlogs
from queueops.store.flow.gates.backlogs import Backlog, Usage
from queueops.store.flow.gates.base import Deployed, DueJob
from queueops.store.records import Change, JobRow
from queueops.store.vendors.base import Vendor, columns_of

_GATE = GateName.RATE
_MOST_READY = 1000  # of one rate and queue, however large the rate: every enqueue counts them
_SWEEP_KEYS = 20  # in one step of the sweep
_PRUNE_AT_ONCE = 500
_KEEP_AFTER = 60 * SECOND  # A claim that has waited for a lock looks back from the time before it waited.


class Window(NamedTuple):
    """A rate's last period. Times are in microseconds."""

    used: int
    opens_at: int | None  # when the oldest of those claims leaves it
    last_at: int  # of the latest claim on record, or 0
    total: int  # the running total after that claim


class _Room(NamedTuple):
    jobs: dict[Backlog, int]  # how many to take from each backlog that has room
    more_at: dict[str, int]  # when each rate that holds jobs next gets more


class Rates:
    name = _GATE

    def __init__(self) -> None:
        self._swept_to = ""

    def key_of(self, job: DueJob) -> str | None:
        return _key_of(job)

    def would_hold(self, tx: Vendor, jobs: Sequence[DueJob]) -> list[bool]:
        rates = _rates_of(jobs)
        places = [Backlog(rate.key, job.queue) for job, rate in zip(jobs, rates, strict=True)]
        # A newcomer joins the back of a backlog, and must not take the room that has just opened for its front.
        of_newcomers = {place for job, place in zip(jobs, places, strict=True) if _is_new(job)}
        crowded = backlogs.first_jobs(tx, _GATE, of_newcomers)
        found = windows(tx, rates)
        usage = Usage(tx, _GATE, found.keys())
        answers = []
        for job, rate, place in zip(jobs, rates, places, strict=True):
            room = _room(rate, found[place.key]) - usage.ahead(place, job.priority)
            is_held = room <= 0 or (place in crowded and _is_new(job))
            if not is_held:
                usage.ready[place][job.priority] += 1
            answers.append(is_held)
        return answers

    def refuse(self, tx: Vendor, candidates: Sequence[JobRow]) -> list[bool]:
        """Whether each candidate must not start. The others are counted as started, so this gate is asked last."""
        rates = _rates_of(candidates)
        found = windows(tx, rates)
        starts: dict[str, list[Rate]] = {key: [] for key in found}
        answers = []
        for rate in rates:
            key = rate.key
            is_full = found[key].used + len(starts[key]) >= rate.size
            if not is_full:
                starts[key].append(rate)
            answers.append(is_full)
        _record(tx, {key: started for key, started in starts.items() if started}, found)
        return answers

    def release(self, tx: Vendor, changes: Sequence[Change]) -> list[JobRow]:
        """Leave the releasing to a timer, because the worker that fires the timer knows the deployed rate."""
        timers.set_in(tx, TimerKind.RATE, set(filter(None, map(_key_to_recheck, changes))))
        return []

    def recheck(self, tx: Vendor, keys: Collection[str], deployed: Deployed) -> list[JobRow]:
        room = _room_in_backlogs(tx, keys, deployed)
        locked = backlogs.lock_first(tx, _GATE, room.jobs)
        # Where no job could be locked, another transaction may hold the only one. So look again soon.
        soon = {backlog.key: tx.now + timers.WHILE_LOCKED for backlog, jobs in locked.items() if not jobs}
        timers.set_at(tx, TimerKind.RATE, room.more_at | soon)
        return [job for jobs in locked.values() for job in jobs]

    def stranded(self, deployed: Deployed) -> Iterator[list[str]]:
        """Only a deploy leaves room that no timer is set for. So a round goes on only while it finds some."""
        while True:
            with db.read() as tx:
                held = tx.distinct("gated", State.BLOCKED, "gate_key", self._swept_to, f"AND gate = '{_GATE}'")
                keys = list(islice(held, _SWEEP_KEYS))
                self._swept_to = keys[-1] if len(keys) == _SWEEP_KEYS else ""
                room = _room_in_backlogs(tx, keys, deployed)
            yield list({backlog.key for backlog in room.jobs})
            if not (room.jobs and self._swept_to):
                return


def windows(tx: Vendor, rates: Iterable[Rate]) -> dict[str, Window]:
    """Each rate's window, by the rate's key."""
    spans = {rate.key: rate.seconds * SECOND for rate in rates}
    first = "FROM queueops_rateuse WHERE rate_key = %s AND at >= %s ORDER BY at LIMIT 1"
    last = "FROM queueops_rateuse WHERE rate_key = %s ORDER BY at DESC LIMIT 1"
    sql = f"SELECT (SELECT at {first}), (SELECT total_before {first}), (SELECT at {last}), (SELECT total_after {last})"
    params = [(key, tx.now - span, key, tx.now - span, key, key) for key, span in spans.items()]
    found = {}
    for key, [row] in zip(spans, tx.fetch_each(sql, params), strict=True):
        first_at, total_before, last_at, total = row
        if first_at is None:
            found[key] = Window(used=0, opens_at=None, last_at=last_at or 0, total=total or 0)
        else:
            opens_at = first_at + spans[key] + 1
            found[key] = Window(used=total - total_before, opens_at=opens_at, last_at=last_at, total=total)
    return found


def prune() -> Iterator[None]:
    """Delete the claims that have left their window. Yields after each short step."""
    while True:
        with db.read() as tx:
            sql = f"SELECT id FROM queueops_rateuse WHERE until < %s ORDER BY until LIMIT {_PRUNE_AT_ONCE}"
            ids = [row_id for (row_id,) in tx.fetch(sql, [tx.now - _KEEP_AFTER])]
        if not ids:
            return
        _delete(ids)
        yield None


@db.write
def _delete(tx: Vendor, ids: list[int]) -> None:
    tx.delete(RateUse, ids)


@db.write
def skip_waits(tx: Vendor, keys: Collection[str]) -> bool:
    """For tests, which do not wait for a window to pass. Returns whether any of these rates had been used."""
    used, _ = db.rows(RateUse).filter(rate_key__in=keys).delete()
    if used:
        timers.set_in(tx, TimerKind.RATE, keys)
    return bool(used)


def _record(tx: Vendor, starts: Mapping[str, list[Rate]], found: Mapping[str, Window]) -> None:
    uses = []
    recheck_at = {}
    for key, started in starts.items():
        rate = started[0]
        window = found[key]
        at = max(tx.now, window.last_at + 1)  # so that the totals rise with the times
        until = at + rate.seconds * SECOND + 1
        total = window.total + len(started)
        uses.append({"rate_key": key, "at": at, "until": until, "total_before": window.total, "total_after": total})
        has_more_room_than_is_ready = rate.size - window.used > _MOST_READY
        if has_more_room_than_is_ready:
            recheck_at[key] = tx.now
        else:
            recheck_at[key] = window.opens_at or until
    if uses:
        with tx.together():
            tx.add(RateUse, columns_of(uses))
            timers.set_at(tx, TimerKind.RATE, recheck_at)


def _key_to_recheck(change: Change) -> str | None:
    """The job's rate, if this change may have left room in it, or a job held by it without a timer."""
    job = change.job
    state = change.values.get("state")
    key = _key_of(job)
    if not key or state == State.RUNNING:
        return None
    if state == State.BLOCKED:
        is_held_here = change.values.get("gate", job.gate) == _GATE
        return key if is_held_here or job.state == State.READY else None
    was_queued = job.state in (State.READY, State.BLOCKED)
    has_left = state not in (None, State.READY) or _key_of(change.after) != key
    return key if was_queued and has_left else None


def _room_in_backlogs(tx: Vendor, keys: Collection[str], deployed: Deployed) -> _Room:
    first = backlogs.first_jobs(tx, _GATE, backlogs.of(tx, _GATE, keys))
    rates = {backlog: _deployed_rate(job, deployed) for backlog, job in first.items()}
    found = windows(tx, filter(None, rates.values()))
    usage = Usage(tx, _GATE, {backlog.key for backlog in first})
    to_take = {}
    for backlog, job in first.items():
        rate = rates[backlog]
        most = _room(rate, found[backlog.key]) if rate else _MOST_READY
        free = most - usage.ahead(backlog, job.priority)
        if free <= 0:
            continue
        to_take[backlog] = free
        if backlogs.may_hide_others(job):
            to_take[backlog] += backlogs.STEP_OVER
    more_at = {key: window.opens_at for key, window in found.items() if window.opens_at}
    return _Room(to_take, more_at)


def _deployed_rate(job: JobRow, deployed: Deployed) -> Rate | None:
    """The job's rate with the numbers that a claim would give it. None if a claim would take it off that rate."""
    stored = _rate_of(job)
    task = deployed(job.task)
    if not (stored and task):
        return stored
    if task.backend:  # The job may have been enqueued on another django.tasks backend, with that one's rate.
        return stored
    rate = task.flow_keys.rate
    if not rate or rate.name != stored.name or task.flow_keys.are_missing_from(job.flow):
        return None
    return rate._replace(value=stored.value)


def _room(rate: Rate, window: Window) -> int:
    return min(rate.size - window.used, _MOST_READY)


def _rate_of(job: DueJob) -> Rate | None:
    flow = job.flow
    return flow.rate if flow else None


def _rates_of(jobs: Sequence[DueJob]) -> list[Rate]:
    return list(filter(None, map(_rate_of, jobs)))


def _key_of(job: DueJob) -> str | None:
    rate = _rate_of(job)
    return rate.key if rate else None


def _is_new(job: DueJob) -> bool:
    """Whether the job has yet to wait its turn under its rate or its limit."""
    return not isinstance(job, JobRow) or job.state != State.BLOCKED or job.gate == GateName.LINE
