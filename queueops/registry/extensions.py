"""How a package lets queueops run the tasks of another library. The app adds those that are installed."""

import logging
from collections.abc import Callable, Mapping, Sequence

from queueops.exceptions import InvalidJob
from queueops.rules.requests import Request

logger = logging.getLogger("queueops")


class Extension:
    """Each method does nothing here."""

    def declare_tasks(self) -> None:
        """Register the library's tasks. The task modules have just been imported."""

    def name_of(self, task: object) -> str | None:
        """The name under which it is registered, if it is one of the library's tasks."""
        return None

    def has_plain_arguments(self, payload: str, envelope: str) -> bool:
        """Whether a job that the library has sent could be run by a task of our own, from its payload alone."""
        return True

    def why_arguments_are_fixed(self, envelope: str) -> str:
        """Empty if a job that the library has sent can be given other arguments."""
        return "This process does not have the library that sent the job."

    def mended_envelope(self, envelope: str, payload: str) -> str:
        """The envelope for other arguments. Raises ``InvalidJob`` if the library would not send them."""
        raise InvalidJob(self.why_arguments_are_fixed(envelope))

    def as_copy(self, request: Request, envelope: str) -> Request:
        """The request for a copy of the job with this envelope. Raises as ``mended_envelope`` does."""
        raise InvalidJob(self.why_arguments_are_fixed(envelope))

    def prepare_worker(self, queues: Sequence[str]) -> Mapping[str, int]:
        """Called in a worker before it forks, and in an executor that is no fork.

        Returns defaults for the worker's ``processes``, ``concurrency``, ``max_memory`` and ``max_jobs``.
        """
        return {}

    def worker_started(self) -> None: ...

    def worker_stopping(self) -> None: ...

    def worker_stopped(self) -> None: ...

    def executor_started(self) -> None: ...

    def executor_stopping(self) -> None: ...


installed: list[Extension] = []


def tell(call: Callable[[Extension], object]) -> None:
    """For news that must not stop the process that gives it."""
    for extension in installed:
        try:
            call(extension)
        except Exception:
            logger.exception("The extension %s has failed.", type(extension).__name__)


def of_envelopes() -> Extension:
    """The extension that reads the envelopes of stored jobs. There is at most one."""
    return installed[0] if installed else Extension()


def name_of(task: object) -> str | None:
    return next(filter(None, (extension.name_of(task) for extension in installed)), None)
