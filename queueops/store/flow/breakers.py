"""A breaker's state: it opens after failures in a row, lets one job at a time probe, and closes after a success.

``pauses.py`` holds the jobs back. A breaker's row changes only under ``lock``, which a healthy breaker never needs.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from queueops.fields import SECOND, from_micros, to_micros
from queueops.models import Breaker, Job
from queueops.models.timers import TimerKind
from queueops.rules import pauses
from queueops.rules.pauses import Scope, Target, Verdict
from queueops.rules.states import State
from queueops.store import audit, db, timers
from queueops.store.records import JobRow
from queueops.store.vendors.base import Vendor

ACTOR = "breaker"
_REMEMBERED = 50  # jobs that have probed, and do not again while there are others
_LOCK = 1_000_002  # a row of the lock table, for all breakers


class Attempt(NamedTuple):
    """One that has just ended."""

    job: JobRow  # as it was while it ran
    verdict: Verdict
    exception: str


def target_of(job: JobRow) -> Target | None:
    flow = job.flow
    return Target(Scope.BREAKER, flow.breaker) if flow and flow.breaker else None


def read(keys: Collection[str]) -> dict[str, Breaker]:
    return db.rows(Breaker).in_bulk(keys)


def lock(tx: Vendor, keys: Collection[str]) -> dict[str, Breaker]:
    tx.lock([_LOCK])
    # A locking read, which sees the latest row even in an atomic job's transaction under REPEATABLE READ.
    return db.rows(Breaker).select_for_update().in_bulk(keys)


def count(tx: Vendor, attempts: Sequence[Attempt]) -> None:
    """Take note of how these attempts have ended."""
    by_target = defaultdict(list)
    for attempt in attempts:
        if target := target_of(attempt.job):
            by_target[target].append(attempt)
    keys = [target.key for target in by_target]
    has_failures = any(attempt.verdict is Verdict.FAILS for attempt in attempts)
    if not (has_failures or any(breaker.tried or breaker.opened_at for breaker in read(keys).values())):
        return
    stored = lock(tx, keys)
    for target, of_target in by_target.items():
        breaker = stored.get(target.key) or Breaker(key=target.key, name=target.name)
        for attempt in of_target:
            if breaker.opened_at is None:
                _count_while_closed(tx, breaker, attempt)
            elif attempt.job.id == breaker.probe_id:  # Any other attempt began before the breaker opened.
                _count_probe(tx, breaker, attempt)
        _save(breaker)


def _count_while_closed(tx: Vendor, breaker: Breaker, attempt: Attempt) -> None:
    claimed_at = attempt.job.changed_at
    if breaker.closed_at and claimed_at < to_micros(breaker.closed_at):
        return
    if attempt.verdict is Verdict.WORKS:
        breaker.tried = []
        breaker.tasks = []
    elif attempt.verdict is Verdict.FAILS:
        _note_failure(breaker, attempt)
    if len(breaker.tried) >= pauses.FAILURES_TO_OPEN:
        breaker.opened_at = from_micros(tx.now)
        _probe_after(tx, breaker, pauses.FIRST_WAIT)
        why = f"{len(breaker.tried)} jobs in a row have failed, the last with {breaker.exception}."
        audit.record(tx, ACTOR, "pause", str(breaker.target), why)


def _count_probe(tx: Vendor, breaker: Breaker, attempt: Attempt) -> None:
    if attempt.verdict is Verdict.WORKS:
        close(tx, breaker, ACTOR, f"Its probe, job {attempt.job.id}, has succeeded.")
    elif attempt.verdict is Verdict.FAILS:
        _note_failure(breaker, attempt)
        _probe_after(tx, breaker, min(breaker.wait * 2, pauses.LONGEST_WAIT))
    else:
        _probe_after(tx, breaker, pauses.FIRST_WAIT, keeping_wait=True)


def _note_failure(breaker: Breaker, attempt: Attempt) -> None:
    _note_tried(breaker, attempt.job.id)
    breaker.tasks = sorted({*breaker.tasks, attempt.job.task})
    breaker.exception = attempt.exception
    breaker.failed_id = attempt.job.id


def _note_tried(breaker: Breaker, job_id: int) -> None:
    if job_id not in breaker.tried:
        breaker.tried = [*breaker.tried, job_id][-_REMEMBERED:]


def _probe_after(tx: Vendor, breaker: Breaker, seconds: int, *, keeping_wait: bool = False) -> None:
    if not keeping_wait:
        breaker.wait = seconds
    breaker.probe_id = None
    breaker.probe_at = from_micros(tx.now + seconds * SECOND)
    timers.set_in(tx, TimerKind.PAUSE, [breaker.key], seconds * SECOND)


def may_probe(tx: Vendor, breaker: Breaker) -> bool:
    """Whether an open breaker's next probe is due. A probe's job is asked, since a restore ends it unannounced."""
    if breaker.probe_at and to_micros(breaker.probe_at) > tx.now:
        return False
    return not (breaker.probe_id and db.rows(Job).filter(id=breaker.probe_id, state=State.RUNNING).exists())


def start_probe(breaker: Breaker, job_id: int) -> None:
    breaker.probe_id = job_id
    _note_tried(breaker, job_id)
    _save(breaker)


def tried_tenants(breaker: Breaker) -> list[str]:
    """The tenant of each job that has been tried, the latest last."""
    tenant_of = dict(db.rows(Job).filter(id__in=breaker.tried).values_list("id", "tenant"))
    return [tenant_of[job_id] for job_id in breaker.tried if job_id in tenant_of]


def forget_tried(breaker: Breaker) -> None:
    """Every job that is held has had its turn, so they take turns again. The latest goes on waiting, if it can."""
    breaker.tried = breaker.tried[-1:] if len(breaker.tried) > 1 else []
    _save(breaker)


def close(tx: Vendor, breaker: Breaker, actor: str, note: str) -> None:
    breaker.opened_at = breaker.probe_at = breaker.probe_id = None
    breaker.closed_at = from_micros(tx.now)
    breaker.tried = []
    breaker.tasks = []
    _save(breaker)
    timers.set_in(tx, TimerKind.PAUSE, [breaker.key])
    tx.wake_workers()
    audit.record(tx, actor, "resume", str(breaker.target), note)


@db.write
def skip_waits(tx: Vendor, keys: Collection[str]) -> bool:
    """Make the next probes due now, for tests that do not wait. Returns whether any was not due yet."""
    early = [each.key for each in lock(tx, keys).values() if each.probe_at and to_micros(each.probe_at) > tx.now]
    db.rows(Breaker).filter(key__in=early).update(probe_at=tx.now)
    timers.set_in(tx, TimerKind.PAUSE, early)
    return bool(early)


def _save(breaker: Breaker) -> None:
    values = {field.attname: getattr(breaker, field.attname) for field in Breaker._meta.concrete_fields}
    if not db.rows(Breaker).filter(key=breaker.key).update(**values):
        db.rows(Breaker).create(**values)
