"""Whether a job belongs to the trace that enqueues it, and whether its meta has room for that trace's context."""

from typing import Any

from queueops.declare import Task
from queueops.exceptions import InvalidJob
from queueops.rules.arguments import payloads


def is_delayed(task: Task[..., Any]) -> bool:
    """Such a job starts a trace of its own. Otherwise one that enqueues its successor would make an endless trace."""
    return bool(task.options.get("run_after") or task.flow_keys.debounce)


def add_what_fits(meta: dict[str, Any], *, whole: dict[str, Any], essential: dict[str, Any]) -> None:
    """Baggage comes from the caller's callers, and must not take the room that a later middleware needs."""
    if _size(meta | whole) <= payloads.MAX_META_BYTES // 2:
        meta.update(whole)
    elif _size(meta | essential) <= payloads.MAX_META_BYTES:
        meta.update(essential)


def _size(meta: dict[str, Any]) -> float:
    try:
        return len(payloads.encode_meta(meta) or "")
    except InvalidJob:
        return float("inf")
