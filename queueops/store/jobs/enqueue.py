"""Create jobs."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from django.db import DatabaseError, IntegrityError, transaction

from queueops.fields import from_micros
from queueops.models import Job, Key
from queueops.rules import public_ids, tenants
from queueops.rules.requests import Request
from queueops.rules.text import NOTE_LIMIT, storable
from queueops.store import db
from queueops.store.flow import merge
from queueops.store.jobs import enqueue_guard, insert, keys
from queueops.store.jobs.spool import Spool, spooled
from queueops.store.vendors.base import Vendor


def enqueue(request: Request, *, actor: str = "", note: str = "") -> Job:
    enqueue_guard.check(request)
    actor = storable(actor, 255)
    note = storable(note, NOTE_LIMIT)
    tx = db.vendor()
    if request.key is None and tx.INSERTS_IN_ONE_STATEMENT and not insert.needs_side_tables(request):
        try:
            return insert_one(tx, request, actor, note)
        except DatabaseError as error:
            db.advise_to_migrate(tx, error)
            raise
    return _insert_one_atomically(request, actor, note)


def enqueue_many(
    requests: Iterable[Request], *, actor: str = "", note: str = "", on_stored: Callable[[int], object] | None = None
) -> list[int]:
    """Enqueue all the requests or none of them. Returns the job's id for each."""

    @db.write
    def store(tx: Vendor, spool: Spool) -> list[int]:
        ids: list[int] = []
        for chunk in spool:
            ids += insert_all(tx, chunk, storable(actor, 255), storable(note, NOTE_LIMIT))
            if on_stored:
                on_stored(len(chunk))
        return ids

    with spooled(enqueue_guard.checked(requests)) as spool:
        return store(spool) if spool.count else []


def insert_one(tx: Vendor, request: Request, actor: str, note: str) -> Job:
    if request.key is not None or _is_unique(request):
        (job_id,) = insert_all(tx, [request], actor, note)
        # By its key too: a restored database may have given a pruned job's id out again.
        return db.rows(Job).filter(id=job_id, key=request.key).first() or _without_row(request, job_id)
    nonce = public_ids.new_nonce()
    (new,) = insert.new_jobs(tx, [request])
    (job_id,) = insert.insert_new(tx, [request], [new], nonce, actor, note)
    now = from_micros(tx.now)
    given = new.terms._asdict() | {"id": job_id, "payload": new.payload, "nonce": nonce}
    given |= {"enqueued_at": now, "changed_at": now}
    given["run_after"] = from_micros(new.run_after(tx.now))
    given["expires_at"] = new.terms.expires_at and from_micros(new.terms.expires_at)
    values = _UNSET | given
    return Job.from_db(tx.connection.alias, list(values), list(values.values()))


def _without_row(request: Request, job_id: int) -> Job:
    """A stand-in for a key's job that has been pruned or, under REPEATABLE READ, is too new to be visible yet."""
    values: dict[str, Any] = {"id": job_id, "task": request.task, "payload": request.payload, "key": request.key}
    key = db.rows(Key).filter(digest=keys.digest_of(request.key or "")).first()
    if not (key and key.finished_as):
        return Job.from_db(db.alias(), list(values), list(values.values()))
    # All that is known of the job is how and when it finished, and that its request was the same as this one.
    values |= {"queue": request.queue, "priority": request.priority, "max_attempts": key.max_attempts}
    values |= {"meta_json": request.meta, "tenant": tenants.in_meta(request.meta), "state": key.finished_as}
    values |= dict.fromkeys(["enqueued_at", "run_after", "changed_at"], key.finished_at)
    values = _UNSET | request.policy._asdict() | values
    job = Job.from_db(db.alias(), list(values), list(values.values()))
    job.pruned = True
    return job


_insert_one_atomically = db.write(insert_one)
_UNSET: dict[str, Any] = {
    field.attname: field.db_default if field.has_db_default() else None for field in Job._meta.concrete_fields
}


def insert_all(tx: Vendor, requests: Sequence[Request], actor: str, note: str) -> list[int]:
    """The job's id for each request. Under a key or for a unique task, that may be an earlier job."""
    if any(map(_is_unique, requests)):
        return merge.insert_or_merge(tx, requests, lambda new: _insert_keyed(tx, new, actor, note), actor, note)
    return _insert_keyed(tx, requests, actor, note)


def _is_unique(request: Request) -> bool:
    return bool(request.flow and request.flow.unique)


def _insert_keyed(tx: Vendor, requests: Sequence[Request], actor: str, note: str) -> list[int]:
    """The id for each request: a new job's, or that of the job which already has its key."""
    if all(request.key is None for request in requests):
        return insert.insert(tx, requests, actor, note)
    wanted = [keys.for_request(request) for request in requests]
    taken = db.rows(Key).filter(digest__in={key.digest for key in wanted if key})
    known = {key.digest: key for key in taken}
    while True:
        try:
            with transaction.atomic(tx.connection.alias):
                return _insert_unknown(tx, requests, wanted, dict(known), actor, note)
        except IntegrityError:
            tx.holds_with_timer.clear()  # Some of those timers have been rolled back.
            # Somebody took a key meanwhile. Only a locking read is sure to see it under REPEATABLE READ.
            before = len(known)
            known = {key.digest: key for key in taken.all()}
            if len(known) <= before:
                known = {key.digest: key for key in taken.select_for_update()}
            if len(known) <= before:
                raise


def _insert_unknown(
    tx: Vendor, requests: Sequence[Request], wanted: Sequence[Key | None], known: dict[str, Key], actor: str, note: str
) -> list[int]:
    """Insert the requests whose keys are not ``known``, and take those keys. Returns the id for every request."""
    new = []  # positions in `requests`
    for position, (request, key) in enumerate(zip(requests, wanted, strict=True)):
        if key and key.digest in known:
            keys.check_same(request, known[key.digest])
            continue
        new.append(position)
        if key:
            known[key.digest] = key
    new_ids = insert.insert(tx, [requests[position] for position in new], actor, note)
    ids = dict(zip(new, new_ids, strict=True))
    taken = []
    for position in new:
        if key := wanted[position]:
            key.job_id = ids[position]
            taken.append(key)
    db.rows(Key).bulk_create(sorted(taken, key=lambda key: key.digest))
    return [known[key.digest].job_id if key else ids[position] for position, key in enumerate(wanted)]
