"""Make a Celery app's tasks and schedules known to the registry."""

import functools
from contextlib import suppress
from importlib import import_module
from typing import Any

from queueops import registry
from queueops.celery import beat, chords, follow_up, tasks

# Ours run as tasks of the project's app, so that its base class and its signals apply to what they send.
_OURS = {tasks.CLOSE_CHORD: chords.close, tasks.FOLLOW_UP: follow_up.follow_up}
_AS_OURS_RUN = {"bind": True, "shared": False, "lazy": False, "acks_late": True, "ignore_result": True}


def declare_all(app: Any) -> None:
    for module in app.loader.default_modules:
        with suppress(Exception):  # A worker imports them again, and stops at the error.
            import_module(module)
    for name, function in _OURS.items():
        if name not in app.tasks:
            app.task(function, name=name, queueops={}, **_AS_OURS_RUN)
    for name in app.tasks:
        tasks.register(app, name)
    for name, entry in beat.entries(app).items():
        registry.register_on_demand(name, functools.partial(beat.Entry, app, name, entry))
