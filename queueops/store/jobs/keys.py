"""Idempotency keys: what is kept of a key's request, and whether a later one is the same. A key outlives its job."""

import hashlib
import json
from collections.abc import Collection, Iterator, Mapping

from queueops.exceptions import IdempotencyConflict
from queueops.fields import SECOND
from queueops.masking import mask_for, mask_of
from queueops.models import Job, Key
from queueops.rules.arguments import meta, payloads
from queueops.rules.requests import Request
from queueops.store import db
from queueops.store.records import JobRow
from queueops.store.vendors.base import Vendor

_AT_ONCE = 500


def digest_of(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def for_request(request: Request) -> Key | None:
    """An unsaved row for the request's key, still without its job. None if the request has no key."""
    if request.key is None:
        return None
    return Key(
        digest=digest_of(request.key),
        task=request.task,
        payload_digest=payloads.digest(request.payload),
        max_attempts=request.max_attempts,
        meta_digests=_meta_digests(request.meta),
        tells_unset=True,
    )


def check_same(request: Request, first: Key) -> None:
    """Raise ``IdempotencyConflict`` unless the request is the same as the first that had its key."""
    differences = []
    if request.task != first.task:
        differences.append(f"the task differs ({first.task!r}, not {request.task!r})")
    if not _has_same_payload(request, first):
        differences.append("the payload (args and kwargs) differs")
    if request.max_attempts != first.max_attempts:
        differences.append(f"the attempt limit differs (max_attempts {first.max_attempts}, not {request.max_attempts})")
    advice = "Use another key for another request."
    if names := _differing_meta(request, first):
        differences += [f"meta[{name!r}] differs" for name in names]
        advice = meta.remedies("key", names)
    if not differences:
        return
    owner = f"job {first.job_id}" if first.job_id else "an earlier request in this call"
    if first.finished_as:
        owner += f" ({first.finished_as}, and pruned since)"
    key = mask_for(request.task, request.payload, request.meta).text(request.key or "")
    if job := db.rows(Job).filter(id=first.job_id).first():
        key = mask_of(job).text(key)
    raise IdempotencyConflict(f"The key {key!r} already belongs to {owner}, and {' and '.join(differences)}. {advice}")


def outlive(tx: Vendor, jobs: Mapping[int, JobRow]) -> None:
    """Copy to the keys of these jobs, which are about to be pruned, what a later enqueue will ask."""
    # A key that has been pruned before is left alone: a restored database may have given its job's id out again.
    keys = db.rows(Key).filter(job_id__in=list(jobs), finished_as=None)
    found = sorted(keys.values_list("digest", "job_id"))
    rows = [(jobs[job_id].state, jobs[job_id].changed_at, digest) for digest, job_id in found]
    if rows:
        tx.execute_many("UPDATE queueops_key SET finished_as = %s, finished_at = %s WHERE digest = %s", rows)


def forget(older_than: float) -> Iterator[None]:
    """Delete the keys whose jobs finished so long ago, and have been pruned. Yields after each short step."""
    old = db.rows(Key).filter(finished_at__lte=db.vendor().now - round(older_than * SECOND))
    while digests := list(old.order_by("finished_at").values_list("digest", flat=True)[:_AT_ONCE]):
        _delete(digests)
        yield None


@db.write
def _delete(tx: Vendor, digests: Collection[str]) -> None:
    # Another worker may have deleted one meanwhile, and a new job may have taken it.
    db.rows(Key).filter(digest__in=digests, finished_as__isnull=False).delete()


def _has_same_payload(request: Request, first: Key) -> bool:
    forms = [request.payload]
    if request.payload_all_set and not first.tells_unset:
        forms.append(request.payload_all_set)
    return any(request.parameters.has_spelling(payload, first.payload_digest) for payload in forms)


def _differing_meta(request: Request, first: Key) -> list[str]:
    return meta.differing(json.loads(first.meta_digests), meta.digests(request.meta), request.incidental)


def _meta_digests(meta_json: str | None) -> str:
    return json.dumps(meta.digests(meta_json), separators=(",", ":"))
