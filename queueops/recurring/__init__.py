"""Schedules that are stored by a call rather than declared on a task."""

from datetime import tzinfo

from queueops.recurring.definitions import checked_name, definition
from queueops.rules.declarations import Duration
from queueops.rules.requests import Request
from queueops.rules.schedules.timing import Overlap
from queueops.store.schedules import stored_schedules


def schedule(
    name: str,
    request: Request,
    *,
    cron: str | None = None,
    every: Duration | None = None,
    timezone: str | tzinfo | None = None,
    overlap: Overlap = "allow",
    actor: str = "",
    note: str = "",
) -> bool:
    """Store a schedule, or change the one of that name, in your transaction. Returns whether anything changed.

    A new or changed timing counts from now, and a paused schedule stays paused.

    Args:
        name: Up to 255 characters.
        request: What `task.prepare()` made. Each tick enqueues it.
        cron: A cron expression.
        every: An interval, in place of `cron`.
        timezone: In which to read `cron`. Default: `TIME_ZONE`.
        overlap: `"skip"` drops a tick while the last job is unfinished.
        actor: Who does it, for the audit.
        note: Why.

    Raises:
        InvalidJob: The timing is bad, or the request has a key, a fixed time or `expires`.
        IdempotencyConflict: The name is taken under other meta, such as another tenant's.
    """
    name = checked_name(name)
    wanted = definition(request, cron=cron, every=every, timezone=timezone, overlap=overlap)
    return stored_schedules.put(name, wanted, actor=actor, note=note)


def unschedule(name: str, *, actor: str = "", note: str = "") -> bool:
    """Delete a stored schedule, and return whether there was one. The jobs that it has made stay."""
    return stored_schedules.delete(checked_name(name), actor=actor, note=note)
