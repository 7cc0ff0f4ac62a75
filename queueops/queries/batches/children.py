"""What has become of a workflow's children, read for many of its steps at once."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

from queueops.models import Batch, Event, Job
from queueops.queries.jobs import job_rows, raised
from queueops.rules.failures.raised import Raised
from queueops.rules.states import Kind
from queueops.store import db

_MOST_MEMBERS = 1000  # A larger batch is worth a statement of its own.
_ROW = 200  # the size that a member counts for, besides its texts
_MEMBERS = "queueops_member m JOIN queueops_job j ON j.id = m.id"
_OF_A_JOB = f"{_MEMBERS} JOIN queueops_batch b ON b.id = m.batch_id WHERE b.waiter_id = %s"


class MemberResult(NamedTuple):
    task: str
    result_json: str | None  # None: it had not completed when the workflow went on


class FailedChild(NamedTuple):
    job: Job
    note: str
    raised: Raised  # as it was when the workflow was told, whatever has become of the job since


def batches(job_id: int) -> dict[int, Batch]:
    return {batch.pk: batch for batch in db.rows(Batch).filter(waiter_id=job_id)}


def result_sizes(job_id: int) -> dict[int, int]:
    """By batch, of those that the job has been let go from."""
    which = f"b.failed_when_let_go IS NOT NULL AND b.total <= {_MOST_MEMBERS}"
    return _sizes(job_id, "COALESCE(LENGTH(j.result_json), 0)", which)


def results(batch_ids: Collection[int]) -> dict[int, list[MemberResult]]:
    """By batch, in the order of its members."""
    with db.read() as tx:
        columns = "m.id, m.batch_id, j.task, j.result_json, m.failed_when_let_go"
        sql = f"SELECT {columns} FROM {_MEMBERS} WHERE m.batch_id {tx.IN_IDS}"
        rows = tx.fetch(sql, [tx.ids(batch_ids)])
    found = defaultdict(list)
    for _, batch_id, task, result_json, was_requeued in sorted(rows):
        found[batch_id].append(MemberResult(task, None if was_requeued else result_json))
    return found


def failure_sizes(job_id: int) -> dict[int, int]:
    """By batch, of those whose only member had failed when the job was let go."""
    size = "LENGTH(j.payload) + LENGTH(j.error) + COALESCE(LENGTH(j.result_json), 0)"
    return _sizes(job_id, size, "b.failed_when_let_go = 1 AND b.total = 1")


def failures(batch_ids: Collection[int]) -> dict[int, FailedChild]:
    """By batch, its only member."""
    with db.read() as tx:
        sql = f"SELECT id, batch_id FROM queueops_member WHERE batch_id {tx.IN_IDS}"
        batch_of = dict(tx.fetch(sql, [tx.ids(batch_ids)]))
        jobs = list(db.rows(Job).filter(id__in=batch_of))
        notes = job_rows.failure_notes(jobs)
        told = _ends_of_waits(batch_ids)
        errors = raised.of_jobs({job.id: told[batch_of[job.id]] for job in jobs})
    return {batch_of[job.id]: FailedChild(job, notes.get(job.id, ""), errors[job.id]) for job in jobs}


def _ends_of_waits(batch_ids: Collection[int]) -> dict[int, int | None]:
    """By batch, the id of the event with which the wait for it last ended."""
    batches: list[Any] = list(db.rows(Batch).filter(id__in=batch_ids).values_list("id", "waiter_id", "step"))
    ends = db.rows(Event).filter(
        job_id__in={waiter_id for _, waiter_id, _ in batches},
        kind=Kind.WAIT_ENDED,
        step__in={step for _, _, step in batches},
    )
    last = {}
    for event_id, waiter_id, step in ends.order_by("id").values_list("id", "job_id", "step"):
        last[waiter_id, step] = event_id
    return {batch_id: last.get((waiter_id, step)) for batch_id, waiter_id, step in batches}


def _sizes(job_id: int, size: str, which: str) -> dict[int, int]:
    sql = f"SELECT b.id, SUM({size} + {_ROW}) FROM {_OF_A_JOB} AND {which} GROUP BY b.id"
    with db.read() as tx:
        return {batch_id: int(total) for batch_id, total in sorted(tx.fetch(sql, [job_id]))}
