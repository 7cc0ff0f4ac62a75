"""Jobs by id, with what a list or a page needs to know beside their own columns."""

from collections.abc import Iterable
from dataclasses import dataclass

from django.db.models import Max, QuerySet
from django.db.models.functions import Substr

from queueops.models import Event, Job
from queueops.rules.arguments.payloads import LARGE
from queueops.store import db
from queueops.store.operator import one_job


@dataclass(frozen=True)
class ListedJob:
    job: Job  # from `for_lists`
    version: int  # see store.operator.one_job
    failure_note: str


def for_lists() -> QuerySet[Job]:
    """Jobs without their payload and result. Each has the ``head`` of its payload, which is all of a small one."""
    return db.rows(Job).defer("payload", "result_json", "envelope").annotate(head=Substr("payload", 1, LARGE))


def listed(ids: list[int]) -> list[ListedJob]:
    """The jobs that still exist, in the order given."""
    # The events are read first: if a job changes in between, its button is refused rather than aimed at the change.
    changes = db.rows(Event).filter(one_job.STALES_FORMS, job_id__in=ids).order_by().values("job_id")
    versions = dict(changes.annotate(last=Max("id")).values_list("job_id", "last"))
    found = for_lists().in_bulk(ids)
    notes = failure_notes(found.values())
    return [
        ListedJob(job=found[job_id], version=versions.get(job_id, 0), failure_note=notes.get(job_id, ""))
        for job_id in ids
        if job_id in found
    ]


def failure_notes(jobs: Iterable[Job]) -> dict[int, str]:
    """For each job that carries an error, the one line that its last failed attempt left on its event."""
    ids = [job.id for job in jobs if job.error]
    if not ids:
        return {}
    # A restore gives a reason too, but leaves no error. Of the events without a token, only an expiry, a failed batch
    # and the failure of a `_by` function do. The ORM would take longer to build this than the database takes to run it.
    tx = db.vendor()
    left_error = "reason != '' AND (token IS NOT NULL OR reason IN ('error', 'expired', 'batch_failed'))"
    failures = f"queueops_event WHERE job_id {tx.IN_IDS} AND {left_error}"
    last = f"SELECT MAX(id) AS id FROM {failures} GROUP BY job_id"
    sql = f"SELECT e.job_id, e.note FROM ({last}) latest JOIN queueops_event e ON e.id = latest.id"
    return dict(tx.fetch(sql, [tx.ids(ids)]))


def failure_note(job: Job) -> str:
    return failure_notes([job]).get(job.id, "")
