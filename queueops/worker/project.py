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
from queueops.worker.options import WorkerError

# Its arguments are the socket's descriptor, the worker's version, and the worker's path for imports.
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
    gevent, eventlet = sys.modules.get("gevent.monkey"), sys.modules.get("eventlet.patcher")
    patched = "gevent" if gevent and gevent.saved else "eventlet" if eventlet and eventlet.already_patched else None
    if patched:
        raise WorkerError(
            f"{patched} has monkey-patched this process, but heartbeats and timeouts need real threads and sockets. "
            'Patch in wsgi.py, or in manage.py only `if "runworker" not in sys.argv`.'
        )


def describe(argv: Sequence[str]) -> Project:
    modules = {task.origin.module for task in registry.all_tasks() if task.origin}
    names = ["QUEUEOPS", "TASKS"] if os.environ.get("DJANGO_SETTINGS_MODULE") else filter(str.isupper, dir(settings))
    given = {name: getattr(settings, name) for name in names if hasattr(settings, name)}
    script = _script(argv)
    boot = protocol.Boot(
        settings={} if script else _picklable(given),
        databases={alias: _picklable(connections[alias].settings_dict) for alias in connections},
        modules=sorted(modules - {"__main__", ""}),
    )
    return Project(boot, script)


def _script(argv: Sequence[str]) -> list[str]:
    """A ``manage.py`` may set things up before Django starts, so an executor runs it again, as the autoreloader does.

    That is safe only for a script that passes its command line on to Django. Any other could do anything again.
    """
    main, words = sys.modules["__main__"], sys.argv[1:]
    passed_on = words and list(argv[-len(words) :]) == words == sys.orig_argv[-len(words) :]
    file = getattr(main, "__file__", None)
    if not (passed_on and file and {"runworker", "worker"} & set(words)):
        return []
    if main.__package__ == "django":  # `python -m django` sets nothing up
        return []
    python = sys.orig_argv[1 : -len(words)]
    # By its full path, because the script may have changed the working directory.
    return [sys.executable, *(python if main.__spec__ else [*python[:-1], file]), *words]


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
    return task.declared_options() | ({"timezone": when.timezone} if isinstance(when, Cron) else {})


def backends_that_isolate() -> frozenset[str]:
    backends: Mapping[str, Any] = getattr(settings, "TASKS", None) or {}
    return frozenset(alias for alias, entry in backends.items() if entry.get("OPTIONS", {}).get("isolate"))
