"""A job's public id: its id, and a signature that only somebody who can read its row can make.

The id is derived and never stored, so this recipe must not change: users keep such ids in links.
"""

import hmac
import re

_DIGITS = 32  # of the signature, in hexadecimal
_SHAPE = re.compile(rf"([1-9][0-9]{{0,17}})-[0-9a-f]{{{_DIGITS}}}")


def of_job(job_id: int, nonce: int, enqueued_at: int) -> str:
    """``enqueued_at`` is in microseconds.

    The jobs of a bulk insert share their nonce, so it is only the key of the signature, and cannot be read from it.
    ``context.key`` does show the nonce to outside services. The exact time keeps them from working the id out.
    """
    key = f"{nonce}:{enqueued_at}".encode()
    signature = hmac.new(key, f"queueops public id {job_id}".encode(), "sha256").hexdigest()
    return f"{job_id}-{signature[:_DIGITS]}"


def of_pruned_job(job_id: int) -> str:
    """The nonce has gone with the row. Like the id that the job had, this one finds nothing."""
    return f"{job_id}-{'0' * _DIGITS}"


def job_id_in(public_id: object) -> int | None:
    """The id of the job that it claims to be for, or None if it is not shaped like a public id."""
    found = _SHAPE.fullmatch(public_id) if isinstance(public_id, str) else None
    return int(found[1]) if found else None
