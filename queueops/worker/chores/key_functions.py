"""Call a task's ``_by`` functions in a worker, so that one which hangs costs only its own job."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import TypeVar

from django.db import connections

from queueops import registry
from queueops.exceptions import InvalidJob
from queueops.rules.flow import Flow
from queueops.store.attempts.adoption import DeployedTask
from queueops.store.flow import missing_keys
from queueops.store.records import Candidate
from queueops.worker import final_failures
from queueops.worker.connection import waiting_elsewhere

T = TypeVar("T")

_TIME_LIMIT = 3  # seconds


class DeployedLimits:
    """Once, as a worker starts, puts the waiting jobs under the ``max_running_by`` of this worker's code."""

    def __init__(self, queues: Sequence[str]) -> None:
        self._queues = queues
        self.tasks = [task.name for task in registry.all_tasks() if "max_running_by" in task.options]
        self._left: list[int] | None = None

    def are_pending(self) -> bool:
        """Whether some waiting jobs may still have the limits of an earlier deploy."""
        has_not_looked_yet = self._left is None
        return bool(self.tasks) and (has_not_looked_yet or bool(self._left))

    def steps(self) -> Iterator[bool]:
        """The chore that renews the limits. Each round goes on from where the last was left."""
        if self._left is None:
            self._left = missing_keys.with_split_limits(self.tasks, self._queues) if self.tasks else []
        while self._left:
            ended = missing_keys.renew_limits(registry.find, self._left, call_with_time_limit)
            final_failures.note_unstarted(ended)
            yield True


def call_with_time_limit(task: DeployedTask, candidate: Candidate) -> Flow:
    return within_time_limit(candidate.job.task, lambda: missing_keys.call_here(task, candidate))


def within_time_limit(task_name: str, function: Callable[[], T]) -> T:
    """Call the function on a thread of its own. Raises ``InvalidJob`` if it fails or overruns.

    A thread cannot be stopped, so one that overruns is left behind.
    """
    result: Future[T] = Future()

    def call() -> None:
        try:
            result.set_result(function())
        except InvalidJob as error:
            result.set_exception(error)
        except BaseException as error:
            result.set_exception(InvalidJob(f"A _by function of {task_name} raised {type(error).__name__}."))
        finally:
            connections.close_all()

    threading.Thread(target=call, name="queueops-key-function", daemon=True).start()
    try:
        with waiting_elsewhere():
            return result.result(_TIME_LIMIT)
    except TimeoutError:
        said = f"A _by function of {task_name} did not return within {_TIME_LIMIT} s on these arguments."
        raise missing_keys.TookTooLong(said) from None
