"""``QUEUEOPS["ROUTES"]``: the queue for a task, by its name."""

import functools
from collections.abc import Mapping
from fnmatch import fnmatchcase

from queueops.exceptions import InvalidJob
from queueops.rules import options

Routes = tuple[tuple[str, str], ...]  # a pattern and its queue


def checked(what: str, value: object) -> Routes:
    if not isinstance(value, Mapping):
        raise InvalidJob(f"{what} must be a dict such as {{'shop.mail.*': 'mail'}}, not {value!r}.")
    routes = []
    for pattern, queue in value.items():
        checked_pattern = options.name(f"Each pattern of {what}", pattern, 255)
        checked_queue = options.name(f"The queue of {what}[{pattern!r}]", queue, 100)
        routes.append((checked_pattern, checked_queue))
    return tuple(routes)


@functools.lru_cache(maxsize=4096)
def queue_for(task: str, routes: Routes) -> str | None:
    """The queue routed to by the task's own name or, failing that, by the first pattern that matches."""
    if by_name := dict(routes).get(task):
        return by_name
    for pattern, queue in routes:
        if fnmatchcase(task, pattern):
            return queue
    return None
