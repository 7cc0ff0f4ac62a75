"""Read the results of jobs, and wait for one as ``Job.get_result`` does."""

import asyncio
import json
import math
import time
from typing import Any

from asgiref.sync import sync_to_async
from django.db.transaction import TransactionManagementError

from queueops import registry
from queueops.context.base import current
from queueops.exceptions import InvalidJob, JobFailed
from queueops.masking import mask_of
from queueops.models import Batch, Job
from queueops.queries.batches import children
from queueops.queries.batches.children import MemberResult
from queueops.queries.jobs import job_rows, raised
from queueops.rules import options
from queueops.rules.declarations import Duration
from queueops.rules.failures.raised import CANCELLED, Raised
from queueops.rules.states import FINISHED, STOPPED, State
from queueops.rules.workflows import THEN
from queueops.store import db

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 0.25  # seconds between two looks


def wait(job: Job, timeout: Duration | None) -> Any:
    waiting = _Wait(job, timeout)
    while (pause := waiting.look()) is not None:
        time.sleep(pause)
    return _result(job)


async def wait_async(job: Job, timeout: Duration | None) -> Any:
    waiting = _Wait(job, timeout)
    while (pause := await sync_to_async(waiting.look)()) is not None:
        await asyncio.sleep(pause)
    return await sync_to_async(_result)(job)


class _Wait:
    def __init__(self, job: Job, timeout: Duration | None) -> None:
        self._job = job
        try:
            self._timeout = math.inf if timeout is None else options.duration("timeout", timeout)
        except InvalidJob as error:
            raise ValueError(*error.args) from None
        self._began = time.monotonic()

    def look(self) -> float | None:
        """How long to pause before the next look, or None if the job has ended. It is then freshly read."""
        job = self._job
        if job.pruned:
            return None
        state = db.rows(Job).filter(id=job.id).values_list("state", flat=True).first()
        if state is None:
            raise Job.DoesNotExist(f"There is no job {job.id}: it was pruned, or its enqueue was rolled back.")
        if state in FINISHED + STOPPED:
            job.refresh_from_db()
            if (state := job.state) in FINISHED + STOPPED:  # It may have been requeued in between.
                return None
        waited = time.monotonic() - self._began
        if waited >= self._timeout:
            raise TimeoutError(f"Job {job.id}, {job.task}, is still {state} after {self._timeout:g} s.")
        if not db.vendor().connection.get_autocommit():
            raise TransactionManagementError(
                f"get_result() cannot wait for job {job.id} inside a transaction, which hides a new job from workers "
                "and can hold locks that they need. Wait after the commit (a view under ATOMIC_REQUESTS needs "
                "@transaction.non_atomic_requests). In a test, call queueops.testing.run_jobs() first."
            )
        return min(max(waited / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE, self._timeout - waited)


def _result(job: Job) -> Any:
    if job.pruned:
        said = f"Job {job.id}, {job.task}, was {job.state}, and has been pruned since."
        if job.state == State.COMPLETED:
            raise Job.DoesNotExist(f"{said} Its result is gone.")
        raise JobFailed(said, job, *CANCELLED)
    if job.state != State.COMPLETED:
        raise failure_of(job, job_rows.failure_note(job), raised.of_job(job.id))
    return converted(job.task, job.result)


def failure_of(job: Job, note: str, error: Raised) -> JobFailed:
    mask = mask_of(job)
    if job.state in (*STOPPED, State.CANCELLED):
        reason = f" ({job.reason})" if job.reason else ""
        summary = f"Job {job.id}, {job.task}, is {job.state}{reason}. {mask.text(note)}".rstrip()
    else:
        summary = f"Job {job.id}, {job.task}, failed. It has been requeued since."
    return JobFailed(summary, job, error.exception_type, mask.text(error.message))


def of_members(batch: Batch, as_let_go: bool) -> list[Any]:
    """With ``as_let_go``, a member that had failed when the waiting job went on still counts as failed."""
    members = all_of(batch, _members(batch, as_let_go))
    stored = {place: json.loads(each.result_json) for place, each in enumerate(members) if each.result_json}
    as_given(list(stored.values()))
    return [converted(each.task, stored[place]) if place in stored else None for place, each in enumerate(members)]


def _members(batch: Batch, as_let_go: bool) -> list[MemberResult]:
    if not as_let_go:
        return list(map(MemberResult._make, batch.jobs.values_list("task", "result_json")))
    reader = current.get()
    if reader and reader.job_id == batch.waiter_id and batch.step != THEN:
        return reader.children.results(batch)
    return children.results([batch.pk]).get(batch.pk, [])


def all_of(batch: Batch, members: list[MemberResult]) -> list[MemberResult]:
    if len(members) < batch.total:
        raise Job.DoesNotExist(f"The results of batch {batch.pk} are gone: some of its jobs have been pruned.")
    return members


def as_given(result: Any) -> Any:
    """A handler that reads another job's result has that result's secrets masked too."""
    reader = current.get()
    return reader.given(result) if reader else result


def note_arguments_read(job: Job) -> None:
    """Likewise for its arguments, which a failure hook reads."""
    if reader := current.get():
        reader.has_read(mask_of(job))


def arguments_by_name(task_name: str, args: list[Any]) -> dict[str, Any]:
    """What a job's function gets other than by keyword: its positional arguments, and its defaults."""
    task = registry.find_available(task_name)
    if not task:
        return {}
    return task.stored_defaults() | dict(zip(task.parameters().positional, args, strict=False))


def converted(task_name: str, result: Any) -> Any:
    task = registry.find_available(task_name)
    return task.converter.load_result(result) if task and task.converter else result
