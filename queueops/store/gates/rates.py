"""``rate``: no window of the rate's length holds more claims than its size.

Each claim is recorded as a ``RateUse``, so the window slides, and an idle hour saves nothing up. Each queue keeps as
many jobs ready as the window has room for. Room comes with time alone, so a recheck is set for when it does.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

from queueops.fields import SECOND
from queueops.models import RateUse
from queueops.rules.flow import LINE_HOLD, RATE_HOLD, Rate
from queueops.rules.states import State
from queueops.store import db
from queueops.store.gates import backlogs, rechecks
from queueops.store.gates.backlogs import Backlog, Usage
from queueops.store.gates.base import Deployed, DueJob
from queueops.store.records import Change, JobRow
from queueops.store.vendors.base import Vendor, columns_of

_MOST_READY = 1000  # of one rate and queue, however large the rate: every enqueue counts them
_SWEEP_KEYS = 20  # in one step of the sweep
_PRUNE_BATCH = 500
_KEEP_AFTER = 60 * SECOND  # a claim that has waited for a lock looks back from the time before it waited
_QUEUED = (State.READY, State.BLOCKED)


class Window(NamedTuple):
    """A rate's last period. Times are in microseconds."""

    used: int
    opens_at: int | None  # when the oldest of those claims leaves it
    last_at: int  # of the latest claim on record, or 0
    total: int  # the running total after that claim


class Rates:
    name = "rate"

    def __init__(self) -> None:
        self._swept_to = RATE_HOLD

    def subject(self, job: DueJob) -> str | None:
        return rate.hold if (rate := _rate_of(job)) else None

    def hold(self, subject: str) -> str:
        return subject

    def would_hold(self, tx: Vendor, jobs: Sequence[DueJob]) -> list[bool]:
        rates = [rate for job in jobs if (rate := _rate_of(job))]
        places = [Backlog(rate.hold, job.queue) for job, rate in zip(jobs, rates, strict=True)]
        # A newcomer joins the back of a backlog, and must not take the room that has just opened for its front.
        crowded = backlogs.first_jobs(tx, {place for job, place in zip(jobs, places, strict=True) if _is_new(job)})
        found = windows(tx, rates)
        usage, held = Usage(tx, found.keys()), []
        for job, rate, place in zip(jobs, rates, places, strict=True):
            room = _room(rate, found[place.key]) - usage.ahead(*place, job.priority)
            held.append(room <= 0 or (place in crowded and _is_new(job)))
            usage.ready[place][job.priority] += not held[-1]
        return held

    def refuse(self, tx: Vendor, candidates: Sequence[JobRow]) -> list[bool]:
        """It counts the claims that it lets through, and so it must be the last gate to be asked."""
        rates = [rate for job in candidates if (rate := _rate_of(job))]
        found, refused = windows(tx, rates), []
        starts: dict[str, list[Rate]] = {hold: [] for hold in found}
        for rate in rates:
            refused.append(found[hold := rate.hold].used + len(starts[hold]) >= rate.size)
            if not refused[-1]:
                starts[hold].append(rate)
        self._record(tx, {hold: started for hold, started in starts.items() if started}, found)
        return refused

    def _record(self, tx: Vendor, starts: Mapping[str, list[Rate]], found: Mapping[str, Window]) -> None:
        uses, times = [], {}
        for hold, started in starts.items():
            rate, window = started[0], found[hold]
            at = max(tx.now, window.last_at + 1)  # so that the totals rise with the times
            until = at + rate.seconds * SECOND + 1
            totals = {"total_before": window.total, "total_after": window.total + len(started)}
            uses.append({"hold": hold, "at": at, "until": until, **totals})
            times[hold] = tx.now if rate.size - window.used > _MOST_READY else window.opens_at or until
        if uses:
            with tx.together():
                tx.add(RateUse, columns_of(uses))
                rechecks.add(tx, self.name, times)

    def release(self, tx: Vendor, changes: Sequence[Change]) -> list[JobRow]:
        """It leaves the releasing to a recheck, which knows the deployed rate."""
        rechecks.add_now(tx, self.name, {hold for change in changes if (hold := self._to_recheck(change))})
        return []

    def _to_recheck(self, change: Change) -> str | None:
        job, state = change.job, change.values.get("state")
        if not job.flow_json or state == State.RUNNING or not (hold := self.subject(job)):
            return None
        if state == State.BLOCKED:
            return hold if job.state == State.READY or change.values.get("limit_key") == hold else None
        has_left = state not in (None, State.READY) or self.subject(change.after) != hold
        return hold if has_left and job.state in _QUEUED else None

    def recheck(self, tx: Vendor, subjects: Collection[str], deployed: Deployed) -> list[JobRow]:
        room, times = _room_in_backlogs(tx, subjects, deployed)
        locked = backlogs.lock_first(tx, room)
        # Where it got no job, one that another transaction holds may be all that there is.
        times |= {backlog.key: tx.now + rechecks.WHILE_LOCKED for backlog, jobs in locked.items() if not jobs}
        rechecks.add(tx, self.name, times)
        return [job for jobs in locked.values() for job in jobs]

    def stranded(self, deployed: Deployed) -> Iterator[list[str]]:
        """Only a deploy leaves room that no recheck is set for. So a round goes on only while it finds some."""
        while True:
            with db.read() as tx:
                keys = tx.distinct("limited", State.BLOCKED, "limit_key", self._swept_to)
                holds = list(islice(takewhile(lambda key: key.startswith(RATE_HOLD), keys), _SWEEP_KEYS))
                self._swept_to = holds[-1] if len(holds) == _SWEEP_KEYS else RATE_HOLD
                room, _ = _room_in_backlogs(tx, holds, deployed)
            yield list({backlog.key for backlog in room})
            if not room or self._swept_to == RATE_HOLD:
                return


def windows(tx: Vendor, rates: Iterable[Rate]) -> dict[str, Window]:
    """Under each rate's ``hold``."""
    spans = {rate.hold: rate.seconds * SECOND for rate in rates}
    first = "(SELECT {} FROM queueops_rateuse WHERE hold = %s AND at >= %s ORDER BY at LIMIT 1)".format
    last = "(SELECT {} FROM queueops_rateuse WHERE hold = %s ORDER BY at DESC LIMIT 1)".format
    sql = f"SELECT {first('at')}, {first('total_before')}, {last('at')}, {last('total_after')}"
    rows = tx.fetch_each(sql, [(hold, tx.now - span) * 2 + (hold, hold) for hold, span in spans.items()])
    found = {}
    for (hold, span), [(first_at, before, last_at, total)] in zip(spans.items(), rows, strict=True):
        used, opens_at = (0, None) if first_at is None else (total - before, first_at + span + 1)
        found[hold] = Window(used, opens_at, last_at or 0, total or 0)
    return found


def prune() -> Iterator[None]:
    """Delete the claims that have left their window. Yields after each short step."""
    while True:
        with db.read() as tx:
            sql = f"SELECT id FROM queueops_rateuse WHERE until < %s ORDER BY until LIMIT {_PRUNE_BATCH}"
            ids = [row_id for (row_id,) in tx.fetch(sql, [tx.now - _KEEP_AFTER])]
        if not ids:
            return
        _delete(ids)
        yield None


@db.write
def _delete(tx: Vendor, ids: list[int]) -> None:
    tx.delete(RateUse, ids)


@db.write
def skip_waits(tx: Vendor, holds: Collection[str]) -> bool:
    """For tests, which do not wait for a window to pass. Returns whether any of these rates had been used."""
    used, _ = db.rows(RateUse).filter(hold__in=holds).delete()
    rechecks.add_now(tx, Rates.name, holds if used else ())
    return bool(used)


def _room_in_backlogs(
    tx: Vendor, holds: Collection[str], deployed: Deployed
) -> tuple[dict[Backlog, int], dict[str, int]]:
    """How many jobs to take from each backlog that has room, and when each rate that holds jobs next gets more."""
    first = backlogs.first_jobs(tx, backlogs.of(tx, holds))
    rates = {backlog: rate for backlog, job in first.items() if (rate := _deployed_rate(job, deployed))}
    found, usage = windows(tx, rates.values()), Usage(tx, {backlog.key for backlog in first})
    room = {}
    for backlog, job in first.items():
        most = _room(rates[backlog], found[backlog.key]) if backlog in rates else _MOST_READY
        if (free := most - usage.ahead(*backlog, job.priority)) > 0:
            room[backlog] = free + backlogs.STEP_OVER * backlogs.may_hide_others(job)
    return room, {hold: window.opens_at for hold, window in found.items() if window.opens_at}


def _deployed_rate(job: JobRow, deployed: Deployed) -> Rate | None:
    """The job's rate with the numbers that a claim would give it. None if a claim would take it off that rate."""
    stored, task = _rate_of(job), deployed(job.task)
    if not (stored and task):
        return stored
    if task.backend:  # The job may have been enqueued on another django.tasks backend, with that one's rate.
        return stored
    rate = task.flow_keys.rate
    same = rate and rate.name == stored.name and not task.flow_keys.are_missing_from(job.flow)
    return rate._replace(value=stored.value) if rate and same else None


def _room(rate: Rate, window: Window) -> int:
    return min(rate.size - window.used, _MOST_READY)


def _rate_of(job: DueJob) -> Rate | None:
    return flow.rate if (flow := job.flow) else None


def _is_new(job: DueJob) -> bool:
    """Whether it has yet to wait its turn under its rate or its limit."""
    return not isinstance(job, JobRow) or job.state != State.BLOCKED or job.limit_key == LINE_HOLD
