"""Where the workers' code differs, as it does during a rolling deploy."""

from collections.abc import Sequence
from dataclasses import dataclass

from queueops.models import Worker
from queueops.store import declarations
from queueops.store.declarations import Declaration

_UNSET = "not set"


@dataclass(frozen=True)
class Differences:
    """How one worker differs from the latest to start."""

    latest: Worker
    other_version: bool
    lacks: list[str]
    extra: list[str]
    options: dict[str, dict[str, tuple[object, object]]]  # by task and option: its value, and the latest worker's


def differences(workers: Sequence[Worker]) -> dict[str, Differences]:
    """The differences of each of these workers that has any, by its id."""
    if len({(worker.version, worker.declares_digest) for worker in workers}) < 2:
        return {}
    latest, *others = declarations.of(sorted(workers, key=lambda worker: worker.started_at, reverse=True))
    found = {}
    for other in others:
        its = _between(other, latest)
        if its.other_version or its.lacks or its.extra or its.options:
            found[other.worker.id] = its
    return found


def _between(one: Declaration, latest: Declaration) -> Differences:
    its = one.tasks
    theirs = latest.tasks
    options: dict[str, dict[str, tuple[object, object]]] = {}
    for task in sorted(its.keys() & theirs.keys()):
        for name in sorted(its[task].keys() | theirs[task].keys()):
            its_value = its[task].get(name, _UNSET)
            their_value = theirs[task].get(name, _UNSET)
            if its_value != their_value:
                options.setdefault(task, {})[name] = (its_value, their_value)
    return Differences(
        latest=latest.worker,
        other_version=one.worker.version != latest.worker.version,
        lacks=sorted(theirs.keys() - its.keys()),
        extra=sorted(its.keys() - theirs.keys()),
        options=options,
    )
