"""A worker with one slot, in the test's own thread and transaction."""

import time
from collections.abc import Sequence

from asgiref.sync import sync_to_async
from django.db.models import QuerySet

from queueops import identity, registry
from queueops.models import Job
from queueops.rules import options, served_queues
from queueops.rules.flow import GateName
from queueops.rules.states import State
from queueops.store import db, due, workers
from queueops.store.attempts import claims
from queueops.store.attempts.cycle import cycle
from queueops.store.flow import breakers, expiry, missing_keys
from queueops.store.flow.gates import rates
from queueops.store.jobs import promotion
from queueops.store.operator import one_job
from queueops.store.operator.queues import paused
from queueops.store.records import Claim
from queueops.store.upkeep import rollups
from queueops.store.vendors import moved_clock
from queueops.testing.inline import InlineAttempt, capturing_logs

RUNAWAY = 1000  # attempts
_LEASE = 100 * 365 * 86400  # Nothing renews it, and a handler may wait at a debugger's prompt or move the clock.


def run_jobs(
    *, queues: Sequence[str] = (), scheduled: bool = False, limit: int | None = None, raise_errors: bool = False
) -> list[Job]:
    """Run due jobs, and those that they enqueue, until none is left. Returns the jobs that ran, as they are now.

    Args:
        queues: Only these names or globs. What is paused never runs.
        scheduled: Also run what is not due yet, earliest first: retries, a workflow's sleeps and timeouts, and jobs
            that a rate, a debounce or a breaker holds.
        limit: Stop after so many attempts.
        raise_errors: Raise a handler's exception. Otherwise it is only logged and recorded on its job, as in a
            worker. A discard is no error.

    Raises:
        AssertionError: Without a `limit`, there is still work after 1,000 attempts.
    """
    names = [options.queue_name(name) for name in ([queues] if isinstance(queues, str) else queues)]
    most = RUNAWAY if limit is None else options.whole("limit", limit)
    worker = identity.registration()
    worker.slots, worker.queues, worker.heartbeat_every = 1, names, _LEASE
    claimant = claims.Claimant(worker.id, _LEASE, names, declared=registry.find)
    ran: list[Claim] = []
    workers.register(worker, _LEASE)
    try:
        with capturing_logs():
            while len(ran) < most and (claim := _claim(claimant, ran[-1].queue if ran else "", scheduled)):
                ran.append(claim)
                _work(claimant, claim, raise_errors)
    finally:
        workers.deregister(worker.id)
    list(rollups.add_tallies())  # A generator, which works only as it is read.
    if limit is None and len(ran) == RUNAWAY and _has_work(claimant, scheduled):
        raise AssertionError(
            f"There is still work after {RUNAWAY:,} attempts, the last at {ran[-1].task}. "
            "Does a job enqueue itself or snooze for ever? Pass limit= to say when to stop."
        )
    jobs = db.rows(Job).in_bulk({claim.job_id for claim in ran})
    return [jobs.pop(claim.job_id) for claim in ran if claim.job_id in jobs]


arun_jobs = sync_to_async(run_jobs)
"""`run_jobs` for an `async def` test."""


def _claim(claimant: claims.Claimant, last_queue: str, scheduled: bool) -> Claim | None:
    while True:
        found = cycle(claimant, db.random_id(), 1, last_queue=last_queue)
        if found.claims:
            return found.claims[0]
        if found.more or _do_chores(claimant):
            continue
        if found.due_in is not None and found.due_in <= 0.001 and moved_clock.micros() is None:
            time.sleep(0.001)  # SQLite's clock has whole milliseconds, so timezone.now() can lie in its future
        elif not (scheduled and _skip_ahead(claimant)):
            return None


def _do_chores(claimant: claims.Claimant) -> bool:
    """Returns whether any job has moved."""
    steps = [*due.fire_timers(registry.find), *missing_keys.work_out(registry.find, claimant.queues)]
    return any(promotion.sweep(registry.find)) or bool(steps)


def _skip_ahead(claimant: claims.Claimant) -> bool:
    """Do what would happen next, given time. Returns whether there was anything."""
    held = _served(claimant).filter(state=State.BLOCKED, gate=GateName.RATE)
    if rates.skip_waits({str(key) for key in held.values_list("gate_key", flat=True).distinct()}):
        return True
    held = _served(claimant).filter(state=State.BLOCKED, gate=GateName.PAUSE)
    keys = {str(key) for key in held.values_list("gate_key", flat=True).distinct()}
    if keys and breakers.skip_waits(keys):
        return True
    job = _next_to_fall_due(claimant)
    if job is None:
        return False
    if job.expires_at and job.expires_at <= job.run_after:
        expiry.expire_now(job.id)
    else:
        one_job.run_now(job.id, actor="queueops.testing")
    return True


def _served(claimant: claims.Claimant) -> QuerySet[Job]:
    jobs = db.rows(Job).exclude(queue__in=paused().values("queue"))
    in_use = jobs.order_by().values_list("queue", flat=True).distinct()
    return jobs.filter(queue__in=served_queues.among(claimant.queues, in_use))


def _next_to_fall_due(claimant: claims.Claimant) -> Job | None:
    jobs = _served(claimant)
    scheduled = jobs.filter(state=State.SCHEDULED).order_by("run_after", "id").first()
    sleeping = jobs.filter(state=State.SUSPENDED, wakes_at__isnull=False).order_by("wakes_at", "id").first()
    if scheduled and sleeping and sleeping.wakes_at:
        return min((scheduled.run_after, scheduled.id, scheduled), (sleeping.wakes_at, sleeping.id, sleeping))[-1]
    return scheduled or sleeping


def _has_work(claimant: claims.Claimant, scheduled: bool) -> bool:
    if _served(claimant).filter(state=State.READY).exists():
        return True
    return scheduled and _next_to_fall_due(claimant) is not None


def _work(claimant: claims.Claimant, claim: Claim, raise_errors: bool) -> None:
    attempt = InlineAttempt(claim)
    report = attempt.run()
    cycle(claimant, db.random_id(), 0, [report], [attempt.output()], attempt.marks)
    attempt.finish(report.outcome, raise_errors)
