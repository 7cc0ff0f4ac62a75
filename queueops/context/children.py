"""The batches that a workflow's earlier attempts have made, read together for all its steps. Any thread may use it.

What is read stays true during the attempt, because a job is let go from a batch only while it is suspended.
"""

import functools
import threading

from queueops.context.pages import Pages
from queueops.models import Batch, Job
from queueops.queries.batches import children
from queueops.queries.batches.children import FailedChild, MemberResult


class Children:
    def __init__(self, job_id: int) -> None:
        self._job_id = job_id
        self._lock = threading.Lock()
        self._batches: dict[int, Batch] = {}
        self._results = Pages(functools.partial(children.result_sizes, job_id), children.results)
        self._failures = Pages(functools.partial(children.failure_sizes, job_id), children.failures)

    def batch(self, batch_id: int) -> Batch:
        with self._lock:
            if batch_id not in self._batches:
                self._batches = children.batches(self._job_id)
        if batch_id not in self._batches:
            raise Batch.DoesNotExist(f"Batch {batch_id} of job {self._job_id} is gone.")
        return self._batches[batch_id]

    def results(self, batch: Batch) -> list[MemberResult]:
        """Of a batch that the job has been let go from. Members that have been pruned are missing."""
        if not batch.total:
            return []
        return self._results.take(batch.pk) or children.results([batch.pk]).get(batch.pk, [])

    def failure(self, batch: Batch) -> FailedChild:
        """Of a batch whose only member has failed."""
        failure = self._failures.take(batch.pk)
        if failure is None:
            raise Job.DoesNotExist(f"The job of batch {batch.pk} has been pruned.")
        return failure
