"""Call a task's ``_by`` functions in a worker, so that one which hangs costs only its own job."""

import threading
from concurrent.futures import Future

from django.db import connections

from queueops.exceptions import InvalidJob
from queueops.rules.flow import Flow
from queueops.store.adoption import Declared
from queueops.store.records import Candidate

_TIME_LIMIT = 3  # seconds


def call_with_time_limit(task: Declared, candidate: Candidate) -> Flow:
    """A thread cannot be stopped, so one that overruns is left behind."""
    result: Future[Flow | InvalidJob] = Future()
    name = candidate.job.task

    def call() -> None:
        try:
            result.set_result(task.flow_of_stored(candidate.payload, candidate.meta_json))
        except InvalidJob as error:
            result.set_result(error)
        except BaseException as error:
            result.set_result(InvalidJob(f"A _by function of {name} raised {type(error).__name__}."))
        finally:
            connections.close_all()

    threading.Thread(target=call, name="queueops-key-function", daemon=True).start()
    try:
        found = result.result(_TIME_LIMIT)
    except TimeoutError:
        found = InvalidJob(f"A _by function of {name} did not return within {_TIME_LIMIT} s on these arguments.")
    if isinstance(found, InvalidJob):
        raise found
    return found
