"""How one ``runworker`` was asked to run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class WorkerOptions:
    queues: tuple[str, ...] = ()  # empty: all of them
    processes: int = 1
    concurrency: int = 8
    burst: bool = False
    exclusive: str | None = None
    standby: bool = False
    max_memory: int | None = None  # MB
    max_jobs: int | None = None  # after which an executor is replaced
    lease: float | None = None  # seconds, in place of the setting
    argv: tuple[str, ...] = ()  # what Django parsed, if the command was typed and not called


class WorkerError(Exception):
    """The worker cannot start or go on. The message is for the operator."""
