"""Store and delete the messages of mail jobs."""

from collections.abc import Iterable, Sequence

from queueops.models import MailChunk
from queueops.rules import mail
from queueops.rules.requests import Request
from queueops.store import db
from queueops.store.jobs.enqueue import enqueue
from queueops.store.records import JobRow
from queueops.store.vendors.base import Vendor

_CHUNK_BYTES = 1_000_000  # Each is a statement of its own, and MariaDB takes none of more than 16 MB.


@db.write
def enqueue_all(tx: Vendor, mails: Sequence[tuple[Request, bytes]]) -> None:
    """Enqueue each request with its packed message, all or none."""
    for request, packed in mails:
        job = enqueue(request)
        for position, start in enumerate(range(0, len(packed), _CHUNK_BYTES)):
            db.rows(MailChunk).create(job_id=job.id, position=position, data=packed[start : start + _CHUNK_BYTES])


def delete_with(tx: Vendor, jobs: Iterable[JobRow]) -> None:
    job_ids = [job.id for job in jobs if job.task == mail.TASK]
    if job_ids:
        tx.execute(f"DELETE FROM queueops_mailchunk WHERE job_id {tx.IN_IDS}", [tx.ids(job_ids)])
