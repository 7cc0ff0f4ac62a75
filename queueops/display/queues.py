"""Queues that exist only in code so far, and a warning about a name that exists nowhere."""

import difflib

from queueops import registry
from queueops.queries.figures import groups
from queueops.queries.queues import known
from queueops.queries.snapshot import Snapshot
from queueops.store import declarations


def declared() -> set[str]:
    """The queues of the tasks that this process or a live worker has."""
    of_workers = (options for each in declarations.of_live_workers() for options in each.tasks.values())
    here = {task.queue_name for task in registry.available_tasks()}
    return here | {options.get("queue_name", "default") for options in of_workers}


def unknown_warning(queue: str) -> str:
    """Ask before the name is used: a job or a pause makes its queue exist."""
    if queue in (names := declared()):
        return ""
    names.update(known(Snapshot(), (group.queue for group in groups.find())))
    if queue in names:
        return ""
    close = difflib.get_close_matches(queue, names, n=1)
    hint = f"Did you mean {close[0]}?" if close else f"Those in use: {', '.join(sorted(names)[:10]) or 'none'}."
    return f"No other job, and no task or worker, names the queue {queue}. {hint}"
