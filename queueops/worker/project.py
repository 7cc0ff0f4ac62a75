"""The worker's Django project: what it declares, and how an executor becomes a copy of it."""

import hashlib
import json
import os
import pickle
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from django.conf import settings
from django.db import connections

import queueops
from queueops import protocol, registry
from queueops.declare import Task
from queueops.rules.schedules import timing
from queueops.rules.schedules.cron import Cron
from queueops.worker.options import WorkerError, WorkerOptions

# This program's arguments are the socket's descriptor, the worker's version, and the worker's path for imports.
_BARE_EXECUTOR = "import sys; sys.path[:] = sys.argv[3:]; from queueops.executor.boot import main; main()"


class Project(NamedTuple):
    boot: protocol.Boot
    script: list[str]  # the worker's own command line, if an executor is to run that again

    def command(self, descriptor: int) -> list[str]:
        if self.script:
            return [*self.script, "--as-executor", str(descriptor), protocol.VERSION]
        path = [*map(str, sys.path), str(Path(__file__).parents[2])]
        return [sys.executable, "-c", _BARE_EXECUTOR, str(descriptor), protocol.VERSION, *path]


def check() -> None:
    """Import the tasks, and refuse a process in which a worker could not keep its promises."""
    registry.discover()
    patched = _monkey_patcher()
    if patched:
        raise WorkerError(
            f"{patched} has monkey-patched this process, but heartbeats and timeouts need real threads and sockets. "
            'Patch in wsgi.py, or in manage.py only `if "runworker" not in sys.argv`.'
        )


def _monkey_patcher() -> str | None:
    """The name of the library that has monkey-patched this process, if one has."""
    gevent = sys.modules.get("gevent.monkey")
    if gevent and gevent.saved:
        return "gevent"
    eventlet = sys.modules.get("eventlet.patcher")
    if eventlet and eventlet.already_patched:
        return "eventlet"
    return None


def describe(options: WorkerOptions) -> Project:
    modules = {task.origin.module for task in registry.all_tasks() if task.origin}
    if os.environ.get("DJANGO_SETTINGS_MODULE"):
        names = ["QUEUEOPS", "TASKS"]
    else:
        names = [name for name in dir(settings) if name.isupper()]
    given = {name: getattr(settings, name) for name in names if hasattr(settings, name)}
    script = _script(options.argv)
    boot = protocol.Boot(
        settings={} if script else _picklable(given),
        databases={alias: _picklable(connections[alias].settings_dict) for alias in connections},
        modules=sorted(modules - {"__main__", ""}),
        queues=options.queues,
    )
    return Project(boot, script)


def _script(argv: Sequence[str]) -> list[str]:
    """The command line by which an executor runs the worker's script again. Empty if it should not.

    A ``manage.py`` may set things up before Django starts, so an executor runs it again, as the autoreloader does.

    That is safe only for a script that passes its command line on to Django. Any other could do anything again.
    """
    main = sys.modules["__main__"]
    words = sys.argv[1:]
    if not words:
        return []
    passed_on = list(argv[-len(words) :]) == words and sys.orig_argv[-len(words) :] == words
    file = getattr(main, "__file__", None)
    if not (passed_on and file and {"runworker", "worker"} & set(words)):
        return []
    if main.__package__ == "django":  # `python -m django` sets nothing up
        return []
    python_arguments = sys.orig_argv[1 : -len(words)]
    if not main.__spec__:
        # The script is named by its full path, because it may have changed the working directory.
        python_arguments = [*python_arguments[:-1], file]
    return [sys.executable, *python_arguments, *words]


def _picklable(values: Mapping[str, Any]) -> dict[str, Any]:
    kept = {}
    for name, value in values.items():
        try:
            pickle.dumps(value)
        except Exception:
            continue  # the executor has its own from the settings module
        kept[name] = value
    return kept


def version() -> str:
    return f"{queueops.__version__}+{protocol.VERSION}"


def declarations() -> tuple[dict[str, dict[str, Any]], str]:
    """Each task's options by its name, and a digest of them all."""
    tasks = {task.name: _options(task) for task in registry.all_tasks()}
    return tasks, hashlib.sha256(json.dumps(tasks, sort_keys=True).encode()).hexdigest()[:12]


def _options(task: Task[..., Any]) -> dict[str, Any]:
    when = timing.of(task.options)
    options = task.declared_options()
    if isinstance(when, Cron):
        return options | {"timezone": when.timezone}
    return options


def backends_that_isolate() -> frozenset[str]:
    backends: Mapping[str, Any] = getattr(settings, "TASKS", None) or {}
    return frozenset(alias for alias, entry in backends.items() if entry.get("OPTIONS", {}).get("isolate"))
