"""Store a batch with its members, all or nothing."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from django.db import Error

from queueops.exceptions import InvalidJob, LimitReached
from queueops.fields import from_micros
from queueops.models import Batch, Job, Step
from queueops.rules import flow, tenants, workflows
from queueops.rules.requests import Request
from queueops.rules.states import Kind, State
from queueops.rules.text import NOTE_LIMIT, storable
from queueops.rules.workflows import THEN, StepKind
from queueops.store import db, transitions
from queueops.store.attempts.leases import holds_lease
from queueops.store.batches import members
from queueops.store.jobs import enqueue_guard, insert
from queueops.store.jobs.spool import Spool, spooled
from queueops.store.records import Change, Mark, NewEvent
from queueops.store.vendors.base import Vendor


class LeaseLost(Exception):
    """The attempt that asked for the batch no longer has its job, so nothing was stored."""


class Cancelled(Exception):
    """The job that asked for the batch has been cancelled, so nothing was stored."""


def create(requests: Iterable[object], name: str, then: object, allow_failures: bool, actor: str, note: str) -> Batch:
    actor = storable(actor, 255)
    note = storable(note, NOTE_LIMIT)
    waiter = None if then is None else _checked_then(then)

    @db.write
    def store(tx: Vendor, spool: Spool) -> Batch:
        batch = _store(tx, Batch(name=name, allow_failures=allow_failures, step=THEN), spool, actor, note)
        if waiter:
            _add_then(tx, batch, _for_the_tenant_of(spool, waiter), actor, note)
        return batch

    if waiter:
        enqueue_guard.check(waiter)
    with spooled(enqueue_guard.checked(_checked(requests))) as spool:
        return store(spool)


def create_for_step(mark: Mark, requests: Iterable[object], allow_failures: bool) -> Batch:
    """Store a batch for a running job, which goes on to wait for it.

    The step commits with the members, so they are made only once.
    """
    claim = mark.claim
    step = mark.step
    own_transaction = db.vendor().connection.get_autocommit()

    @db.write
    def store(tx: Vendor, spool: Spool) -> Batch:
        batch = Batch(name="", allow_failures=allow_failures, waiter_id=claim.job_id, step=step)
        _store(tx, batch, spool, claim.worker, f"By job {claim.job_id}, {claim.task}.")
        # The job is locked only now, because the lock keeps its lease from being renewed.
        if own_transaction:
            tx.limit_idle_time()
        locked = tx.lock_jobs([claim.job_id], wait=True)
        if not holds_lease(tx, locked, claim):
            raise LeaseLost
        if locked[claim.job_id].cancel_requested:
            raise Cancelled
        # A value may have been sent under this name, which turns out to be no `receive`.
        db.rows(Step).filter(job_id=claim.job_id, name=step, worker="").delete()
        _add_step(tx, batch, StepKind(mark.kind or ""), claim.token, claim.worker, mark.call.encoded())
        noun = "job" if batch.total == 1 else "jobs"
        said = f"Batch {batch.pk} has {batch.total:,} {noun}."
        event = claim.event(tx.now, Kind.BATCH_STORED, step=step, note=said, detail=str(batch.pk))
        transitions.apply(tx, [Change(locked[claim.job_id], {"awaits": step}, event)])
        return batch

    with spooled(_checked(requests, _lines_above(claim.job_id))) as spool:
        try:
            return store(spool)
        finally:
            with suppress(Error):
                db.vendor().unlimit_idle_time()


@db.write
def set_allow_failures(tx: Vendor, batch_id: int, allowed: bool) -> None:
    tx.update(Batch, {batch_id: {"allow_failures": allowed}})


def _checked(requests: Iterable[object], lines_above: Collection[str] = ()) -> Iterator[Request]:
    if isinstance(requests, Request) or not isinstance(requests, Iterable):
        kind = "a single one" if isinstance(requests, Request) else f"a {type(requests).__name__}"
        raise InvalidJob(f"A batch takes a list or a generator of what task.prepare() returns, not {kind}.")
    for position, each in enumerate(requests):
        request = workflows.check_own_job(f"Item {position}", each)
        if request.flow and request.flow.line in lines_above:
            raise InvalidJob(
                f"Item {position}, {request.task}, is in the same line (ordered_by) as a job that would wait for it, "
                "so neither could ever go on."
            )
        yield request


def _checked_then(then: object) -> Request:
    request = workflows.check_own_job("then", then)
    if request.run_after != 0:
        raise InvalidJob(f"then, {request.task}, starts when the batch ends, so it can have no run_after.")
    return request._replace(expires=None)


def _for_the_tenant_of(members: Spool, then: Request) -> Request:
    if tenants.in_meta(then.meta):
        return then
    shared = tenants.if_all_alike(request.meta for requests in members for request in requests)
    return then._replace(meta=tenants.with_that_of(shared, then.meta)) if shared else then


def _lines_above(job_id: int) -> set[str]:
    """The lines of this job and of those that wait for it, up to the outermost."""
    lines: set[str] = set()
    above: int | None = job_id
    for _ in range(workflows.MAX_DEPTH):
        if not above:
            return lines
        found = db.rows(Job).filter(id=above).values_list("batch_id", "flow_json").first()
        if found is None:
            return lines
        batch_id, flow_json = found
        line = flow.decode(flow_json).line if flow_json else None
        if line:
            lines.add(line)
        if not batch_id:
            return lines
        above = db.rows(Batch).filter(id=batch_id).values_list("waiter_id", flat=True).first()
    raise LimitReached(
        f"Job {job_id} is inside {workflows.MAX_DEPTH} batches, which is the limit. Does a workflow run itself? "
        "To go on for ever, let it enqueue its successor and return."
    )


def _store(tx: Vendor, batch: Batch, spool: Spool, actor: str, note: str) -> Batch:
    batch.total = spool.count
    batch.created_at = from_micros(tx.now)
    if not batch.total:
        batch.ended_at = batch.created_at
        batch.failed_when_let_go = 0
    batch.save(using=db.alias())
    for requests in spool:
        ids = insert.insert(tx, requests, actor, note, batch_id=batch.pk)
        members.add(tx, batch.pk, ids)
    return batch


def _add_then(tx: Vendor, batch: Batch, request: Request, actor: str, note: str) -> None:
    """Insert the ``then`` job. It comes after the members, so that it stands behind them in a line that they share."""
    awaits = THEN if batch.total else None
    (batch.waiter_id,) = insert.insert(tx, [request], actor, note, awaits=awaits)
    batch.save(using=db.alias(), update_fields=["waiter_id"])
    _add_step(tx, batch, StepKind.THEN, 0, "")
    if batch.total:
        said = f"It waits for batch {batch.pk}."
        tx.add_events([NewEvent(batch.waiter_id, tx.now, Kind.SUSPENDED, State.SUSPENDED, actor=actor, note=said)])
    else:
        (job,) = tx.lock_jobs([batch.waiter_id], wait=True).values()
        transitions.apply(tx, [Change(job, {"awaits": THEN})])


def _add_step(tx: Vendor, batch: Batch, kind: StepKind, token: int, worker: str, call: str | None = None) -> None:
    assert batch.waiter_id
    db.rows(Step).create(
        job_id=batch.waiter_id,
        name=batch.step,
        kind=kind,
        batch_id=batch.pk,
        token=token,
        worker=worker,
        started_at=batch.created_at,
        finished_at=batch.ended_at,
        call_json=call,
    )
