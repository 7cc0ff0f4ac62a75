"""Where the workers' code differs, as it does during a rolling deploy."""

from collections.abc import Sequence
from dataclasses import dataclass

from queueops.models import Worker
from queueops.store import declarations
from queueops.store.declarations import Declaration

_UNSET = "not set"


@dataclass(frozen=True)
class Differences:
    """Of one worker from the latest to start."""

    latest: Worker
    other_version: bool
    lacks: list[str]
    extra: list[str]
    options: dict[str, dict[str, tuple[object, object]]]  # by task and option: its value, and the latest worker's


def differences(workers: Sequence[Worker]) -> dict[str, Differences]:
    """By id, for each of these workers that differs."""
    if len({(worker.version, worker.declares_digest) for worker in workers}) < 2:
        return {}
    latest, *others = declarations.of(sorted(workers, key=lambda worker: worker.started_at, reverse=True))
    found = {each.worker.id: _between(each, latest) for each in others}
    return {
        name: each for name, each in found.items() if each.other_version or each.lacks or each.extra or each.options
    }


def _between(one: Declaration, latest: Declaration) -> Differences:
    its, theirs = one.tasks, latest.tasks
    options: dict[str, dict[str, tuple[object, object]]] = {}
    for task in sorted(its.keys() & theirs.keys()):
        for name in sorted(its[task].keys() | theirs[task].keys()):
            values = its[task].get(name, _UNSET), theirs[task].get(name, _UNSET)
            if values[0] != values[1]:
                options.setdefault(task, {})[name] = values
    lacks, extra = sorted(theirs.keys() - its.keys()), sorted(its.keys() - theirs.keys())
    return Differences(latest.worker, one.worker.version != latest.worker.version, lacks, extra, options)
