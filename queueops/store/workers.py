"""Registrations, heartbeats and the exclusive lease."""

from collections.abc import Callable, Collection, Iterable
from datetime import datetime
from typing import Any

from django.db import IntegrityError, transaction

from queueops.exceptions import InvalidTransition
from queueops.fields import SECOND, from_micros, to_micros
from queueops.models import Audit, Job, Step, Worker
from queueops.rules.failures.liveness import Finding, Verdict, may_take_exclusive
from queueops.store import audit, db, declarations
from queueops.store.attempts import leases
from queueops.store.records import ClaimId
from queueops.store.upkeep import retention
from queueops.store.vendors.base import Vendor

Judge = Callable[[Worker, datetime], Finding]


@db.write
def register(tx: Vendor, worker: Worker, lease: float) -> None:
    worker.started_at = worker.heartbeat_at = from_micros(tx.now)
    worker.expires_at = from_micros(tx.now + round(lease * SECOND))
    if not db.rows(Worker).filter(id=worker.id).exists():
        worker.save(using=db.alias(), force_insert=True)
    if worker.declares:  # Now, because it may stop before it has ever pruned.
        retention.record()


@db.write
def deregister(tx: Vendor, worker_id: str) -> None:
    db.rows(Worker).filter(id=worker_id).delete()


@db.write
def heartbeat(
    tx: Vendor, /, worker_id: str, lease: float, claims: Collection[ClaimId] = (), **facts: Any
) -> set[ClaimId]:
    """Record a heartbeat and renew the claims' leases. Returns the claims renewed: not those whose job is locked."""
    expires = tx.now + round(lease * SECOND)
    registered = db.rows(Worker).filter(id=worker_id).update(heartbeat_at=tx.now, expires_at=expires, **facts)
    return leases.renew(tx, claims, expires) if registered else set()


def registered() -> tuple[list[Worker], datetime]:
    """Every registration and the database's time, in the one statement that each worker makes each second."""
    found: list[Any] = list(declarations.registrations().annotate(read_at=db.Clock()))
    now = from_micros(found[0].read_at) if found else db.now()
    return found, now


def possibly_alive(registrations: Iterable[Worker], judge: Judge) -> list[str]:
    """A sentence on each of these workers that cannot be taken for stopped. A frozen one is among them."""
    now = db.vendor().now
    found = []
    for worker in registrations:
        finding = judge(worker, from_micros(now))
        is_silent_elsewhere = finding.verdict is Verdict.UNKNOWN and to_micros(worker.expires_at) <= now
        if finding.verdict is not Verdict.DEAD and not is_silent_elsewhere:
            found.append(f"Worker {worker.id} may be alive: {finding.evidence}.")
    return found


def live_leases(worker_id: str) -> dict[ClaimId, bool]:
    """The worker's claims whose leases still hold, each with whether a cancel has been requested."""
    with db.read() as tx:
        live = tx.fetch(
            f"SELECT id, token, cancel_requested FROM {tx.jobs('recent')} "
            f"WHERE state = 'running' AND worker = %s AND lease_expires_at > {tx.CLOCK}",
            [worker_id],
        )
    return {(job_id, token): bool(cancel_requested) for job_id, token, cancel_requested in live}


@db.write
def take_exclusive(tx: Vendor, worker_id: str, name: str, judge: Judge) -> str | None:
    """Take the exclusive lease, or say why not."""
    holder = declarations.registrations().filter(exclusive=name).first()
    if holder and holder.id != worker_id:
        finding = judge(holder, from_micros(tx.now))
        unchanged = db.rows(Worker).filter(id=holder.id, heartbeat_at=holder.heartbeat_at)
        stale = to_micros(holder.expires_at) <= tx.now
        released = may_take_exclusive(finding.verdict, stale=stale) and unchanged.update(exclusive=None)
        if not released:
            return f"it is held by worker {holder.id} ({finding.evidence})"
        audit.record(tx, worker_id, "exclusive_taken", f"{name}, from {holder.id}", finding.evidence)
    try:
        with transaction.atomic(tx.connection.alias):
            taken = db.rows(Worker).filter(id=worker_id).update(exclusive=name)
    except IntegrityError:
        return f"it is held by worker {db.rows(Worker).filter(exclusive=name).first()}, which took it a moment ago"
    return None if taken else "this worker's registration is gone"


@db.write
def give_up_exclusive(tx: Vendor, worker_id: str, name: str, why: str) -> None:
    if db.rows(Worker).filter(id=worker_id, exclusive=name).update(exclusive=None):
        audit.record(tx, worker_id, "exclusive_given_up", name, why)


@db.write
def note_replaced_executor(tx: Vendor, worker_id: str, note: str) -> None:
    audit.record(tx, worker_id, "executor_replaced", worker_id, note)


@db.write
def ask_to_stop(tx: Vendor, worker_id: str, *, actor: str, note: str = "") -> None:
    """Ask a worker to shut down as it would on SIGTERM. The worker sees the request within about a second."""
    if not db.rows(Worker).filter(id=worker_id).update(stopping=True):
        raise InvalidTransition(f"Worker {worker_id} is no longer registered.")
    if earlier := stop_request(worker_id):
        why = f" ({earlier.note})" if earlier.note else ""
        raise InvalidTransition(f"Worker {worker_id} has already been asked to stop by {earlier.actor}{why}.")
    audit.record(tx, actor, "stop_worker", worker_id, note)


def stop_request(worker_id: str) -> Audit | None:
    """Who asked the worker to stop, when and why."""
    return db.rows(Audit).filter(action="stop_worker", target=worker_id).order_by("-id").first()


@db.write
def remove_lost(tx: Vendor, worker: Worker, evidence: str, *, dead: bool) -> None:
    """Drop a registration that its worker left behind, unless it has had a heartbeat since it was read."""
    deleted, _ = db.rows(Worker).filter(id=worker.id, heartbeat_at=worker.heartbeat_at).delete()
    if not deleted:
        return
    audit.record(tx, "recovery", "worker_lost", worker.id, evidence)
    if dead:
        quarantined = db.rows(Job).filter(state="quarantined", worker=worker.id)
        quarantined.filter(owner_may_be_active=True).update(owner_may_be_active=False)
        db.rows(Step).filter(job__in=quarantined, worker=worker.id, finished_at=None).update(owner_left=True)
