"""Create jobs."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from django.db import IntegrityError, transaction

from queueops.exceptions import IdempotencyConflict
from queueops.fields import from_micros
from queueops.models import Job, Key
from queueops.rules import payloads
from queueops.rules.requests import Request
from queueops.rules.text import NOTE_LIMIT, storable
from queueops.store import db, insert, merge
from queueops.store.spool import Spool, spooled
from queueops.store.vendors.base import Vendor


def enqueue(request: Request, *, actor: str = "", note: str = "") -> Job:
    actor, note = storable(actor, 255), storable(note, NOTE_LIMIT)
    tx = db.vendor()
    if request.key is None and tx.INSERTS_IN_ONE_STATEMENT and not insert.needs_side_tables(request):
        return insert_one(tx, request, actor, note)
    return _insert_one_atomically(request, actor, note)


def enqueue_many(
    requests: Iterable[Request], *, actor: str = "", note: str = "", on_stored: Callable[[int], object] | None = None
) -> list[int]:
    """All or nothing."""

    @db.write
    def store(tx: Vendor, spool: Spool) -> list[int]:
        ids: list[int] = []
        for chunk in spool:
            ids += _insert(tx, chunk, storable(actor, 255), storable(note, NOTE_LIMIT))
            if on_stored:
                on_stored(len(chunk))
        return ids

    with spooled(requests) as spool:
        return store(spool) if spool.count else []


def insert_one(tx: Vendor, request: Request, actor: str, note: str) -> Job:
    if request.key is not None or _is_unique(request):
        (job_id,) = _insert(tx, [request], actor, note)
        # Under REPEATABLE READ the job of a key that was taken a moment ago is not visible yet.
        unseen = {"id": job_id, "task": request.task, "payload": request.payload, "key": request.key}
        return db.rows(Job).filter(id=job_id).first() or Job.from_db(db.alias(), list(unseen), list(unseen.values()))
    nonce = db.random_id()
    (new,) = insert.new_jobs(tx, [request])
    (job_id,) = insert.insert_new(tx, [request], [new], nonce, actor, note)
    now = from_micros(tx.now)
    given = new.terms._asdict() | {"id": job_id, "payload": new.payload, "nonce": nonce}
    given |= {"enqueued_at": now, "changed_at": now}
    given["run_after"] = from_micros(new.run_after(tx.now))
    given["expires_at"] = new.terms.expires_at and from_micros(new.terms.expires_at)
    values = _UNSET | given
    return Job.from_db(tx.connection.alias, list(values), list(values.values()))


_insert_one_atomically = db.write(insert_one)
_UNSET: dict[str, Any] = {f.attname: f.db_default if f.has_db_default() else None for f in Job._meta.concrete_fields}


def _insert(tx: Vendor, requests: Sequence[Request], actor: str, note: str) -> list[int]:
    if any(map(_is_unique, requests)):
        return merge.insert_or_merge(tx, requests, lambda new: _insert_keyed(tx, new, actor, note), actor, note)
    return _insert_keyed(tx, requests, actor, note)


def _is_unique(request: Request) -> bool:
    return bool(request.flow and request.flow.unique)


def _insert_keyed(tx: Vendor, requests: Sequence[Request], actor: str, note: str) -> list[int]:
    """The id for each request: a new job's, or that of the job which already has its key."""
    if all(request.key is None for request in requests):
        return insert.insert(tx, requests, actor, note)
    wanted = [_key_for(request) for request in requests]
    taken = db.rows(Key).filter(digest__in={key.digest for key in wanted if key})
    known = {key.digest: key for key in taken}
    while True:
        try:
            with transaction.atomic(tx.connection.alias):
                return _insert_unknown(tx, requests, wanted, dict(known), actor, note)
        except IntegrityError:
            tx.rechecks_of_new_jobs.clear()  # Some have been rolled back.
            # Somebody took a key meanwhile. Only a locking read is sure to see it under REPEATABLE READ.
            before, known = len(known), {key.digest: key for key in taken.all()}
            if len(known) <= before:
                known = {key.digest: key for key in taken.select_for_update()}
            if len(known) <= before:
                raise


def _insert_unknown(
    tx: Vendor, requests: Sequence[Request], wanted: Sequence[Key | None], known: dict[str, Key], actor: str, note: str
) -> list[int]:
    new = []
    for position, (request, key) in enumerate(zip(requests, wanted, strict=True)):
        if key and key.digest in known:
            _check_same(request, key, known[key.digest])
            continue
        new.append(position)
        if key:
            known[key.digest] = key
    ids = dict(zip(new, insert.insert(tx, [requests[position] for position in new], actor, note), strict=True))
    keys = []
    for position in new:
        if key := wanted[position]:
            key.job_id = ids[position]
            keys.append(key)
    db.rows(Key).bulk_create(sorted(keys, key=lambda key: key.digest))
    return [known[key.digest].job_id if key else ids[position] for position, key in enumerate(wanted)]


def _key_for(request: Request) -> Key | None:
    if request.key is None:
        return None
    return Key(
        digest=hashlib.sha256(request.key.encode()).hexdigest(),
        task=request.task,
        payload_digest=payloads.digest(request.payload),
        max_attempts=request.max_attempts,
    )


def _check_same(request: Request, wanted: Key, first: Key) -> None:
    differences = []
    if wanted.task != first.task:
        differences.append(f"the task differs ({first.task!r}, not {wanted.task!r})")
    if wanted.payload_digest != first.payload_digest:
        differences.append("the payload (args and kwargs) differs")
    if wanted.max_attempts != first.max_attempts:
        differences.append(f"the attempt limit differs (max_attempts {first.max_attempts}, not {wanted.max_attempts})")
    if differences:
        owner = f"job {first.job_id}" if first.job_id else "an earlier request in this call"
        raise IdempotencyConflict(
            f"The key {request.key!r} already belongs to {owner}, and {' and '.join(differences)}. "
            "Use another key for another request."
        )
