"""What is known of one task."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from queueops.store import declarations


@dataclass(frozen=True)
class DeclaredOptions:
    options: Mapping[str, Any]  # those given to ``@task``
    worker: str  # that declares it so; empty if it is this process
    differing: int  # live workers that declare it otherwise, or lack it


def declared(task: str, here: Mapping[str, Any] | None) -> DeclaredOptions | None:
    """The task's options as the latest worker to start has them, since that is the code which runs.

    If no live worker has the task, the options are those given as ``here``.
    """
    live = [(each.worker.id, each.tasks.get(task)) for each in declarations.of_live_workers()]
    for worker, options in live:
        if options is not None:
            differing = sum(1 for _, theirs in live if theirs != options)
            return DeclaredOptions(options, worker=worker, differing=differing)
    if here is None:
        return None
    return DeclaredOptions(here, worker="", differing=len(live))
