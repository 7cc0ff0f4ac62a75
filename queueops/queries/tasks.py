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
    """As the latest worker to start has it, since that is the code which runs; or else as it is ``here``."""
    live = [(each.worker.id, each.tasks.get(task)) for each in declarations.of_live_workers()]
    for worker, options in live:
        if options is not None:
            return DeclaredOptions(options, worker, sum(theirs != options for _, theirs in live))
    return None if here is None else DeclaredOptions(here, "", len(live))
