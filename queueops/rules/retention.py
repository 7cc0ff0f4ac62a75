"""For how long finished jobs are kept, where tasks have a ``keep`` of their own."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

Keeps = Mapping[str, float | None]  # seconds by task, where None is for ever
Tasks = Mapping[str, Mapping[str, Any]]  # the options of each task of one version of the code, by its name


def declared_in(versions: Iterable[Tasks], usual: float | None) -> Keeps:
    """Where two versions differ, the longer time holds, because pruning cannot be undone.

    ``usual`` is the time of a task without ``keep``.
    """
    given = defaultdict(list)
    also_without = set()
    for tasks in versions:
        for name, options in tasks.items():
            if "keep" in options:
                given[name].append(options["keep"])
            else:
                also_without.add(name)
    keeps = {name: max(times, key=_length) for name, times in given.items()}
    return {name: keep for name, keep in keeps.items() if name not in also_without or _length(keep) >= _length(usual)}


def _length(keep: float | None) -> float:
    return math.inf if keep is None else keep


def updated(recorded: Keeps, live: list[Tasks], usual: float | None) -> Keeps:
    """The live workers decide for the tasks that they have. For any other task, the record stands."""
    absent = {name: keep for name, keep in recorded.items() if not any(name in tasks for tasks in live)}
    return {**absent, **declared_in(live, usual)}


def also_by(keeps: Keeps, tasks: Tasks, usual: float | None) -> Keeps:
    """``keeps``, together with what a process declares that is no worker."""
    return declared_in([{name: {"keep": keep} for name, keep in keeps.items()}, tasks], usual)


def tasks_by_time(keeps: Keeps) -> dict[float, tuple[str, ...]]:
    """Those that are kept for ever are left out."""
    found: dict[float, tuple[str, ...]] = defaultdict(tuple)
    for name, keep in sorted(keeps.items()):
        if keep is not None:
            found[keep] += (name,)
    return found
