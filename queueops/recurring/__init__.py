"""Schedules that are stored by a call rather than declared on a task."""

from datetime import tzinfo

from queueops.recurring.definitions import checked_name, definition
from queueops.rules.declarations import Duration
from queueops.rules.requests import Request
from queueops.rules.timing import Overlap
from queueops.store import stored_schedules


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
    """Enqueue what ``task.prepare()`` made again and again. Returns whether this created or changed the schedule.

    It joins the caller's transaction. A new or changed timing counts from now, and a paused schedule stays paused.
    """
    name = checked_name(name)
    wanted = definition(request, cron=cron, every=every, timezone=timezone, overlap=overlap)
    return stored_schedules.put(name, wanted, actor=actor, note=note)


def unschedule(name: str, *, actor: str = "", note: str = "") -> bool:
    """Delete a stored schedule, and return whether there was one. The jobs that it has made stay."""
    return stored_schedules.delete(checked_name(name), actor=actor, note=note)
