"""Listen to Python's audit events. One hook serves all, because Python calls it very often, as for each ``id()``."""

import sys
from collections.abc import Callable
from typing import Any

Listener = Callable[[tuple[Any, ...]], None]  # given the event's arguments

_listeners: dict[str, list[Listener]] = {}


def listen(event: str, listener: Listener) -> None:
    """An exception in the listener would stop what the event announces."""
    if not _listeners:
        sys.addaudithook(_hook)
    _listeners.setdefault(event, []).append(listener)


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _listeners:
        for listener in _listeners[event]:
            listener(arguments)
