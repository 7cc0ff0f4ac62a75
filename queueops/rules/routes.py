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
    return tuple(
        (
            options.name(f"Each pattern of {what}", pattern, 255),
            options.name(f"The queue of {what}[{pattern!r}]", queue, 100),
        )
        for pattern, queue in value.items()
    )


@functools.lru_cache(maxsize=4096)
def queue_for(task: str, routes: Routes) -> str | None:
    """The task's own name comes before any pattern, and then the first that matches."""
    return dict(routes).get(task) or next((queue for pattern, queue in routes if fnmatchcase(task, pattern)), None)
