"""What outsiders get to see of a job: its public id, and its default ``context.key``. Both come from its nonce.

Neither is stored, so these recipes must not change: users keep public ids in links, and providers keep keys.
``enqueued_at`` is in microseconds.
"""

import hmac
import re
import secrets

_DIGITS = 32  # of the signature, in hexadecimal
_SHAPE = re.compile(rf"([1-9][0-9]{{0,17}})-[0-9a-f]{{{_DIGITS}}}")


def new_nonce() -> int:
    """It is negative, which tells it from those of releases before 0.3.0."""
    return -1 - secrets.randbits(63)


def of_job(job_id: int, nonce: int, enqueued_at: int) -> str:
    """The job's id, and a signature that only somebody who can read its row can make."""
    return f"{job_id}-{_signature(f'queueops public id {job_id}', nonce, enqueued_at)[:_DIGITS]}"


def default_key(job_id: int, nonce: int, enqueued_at: int) -> str:
    if nonce >= 0:  # Earlier releases showed the nonce itself, and a provider may have that key already.
        return f"{nonce:016x}-{job_id}"
    return f"{_signature(f'queueops context key {job_id}', nonce, enqueued_at)[:16]}-{job_id}"


def _signature(text: str, nonce: int, enqueued_at: int) -> str:
    """The jobs of a bulk insert share their nonce, so it is only the key of the signature, which does not reveal it."""
    return hmac.digest(f"{nonce}:{enqueued_at}".encode(), text.encode(), "sha256").hex()


def of_pruned_job(job_id: int) -> str:
    """The nonce has gone with the row. Like the id that the job had, this one finds nothing."""
    return f"{job_id}-{'0' * _DIGITS}"


def job_id_in(public_id: object) -> int | None:
    """The id of the job that it claims to be for, or None if it is not shaped like a public id."""
    found = _SHAPE.fullmatch(public_id) if isinstance(public_id, str) else None
    return int(found[1]) if found else None
