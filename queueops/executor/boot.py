"""Start an executor as a copy of its coordinator's Django project."""

import importlib
import os
import pickle
import signal
import socket
import sys
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import django
from django.conf import settings
from django.db import connections

from queueops import registry
from queueops.channel import Reader

_SHUTDOWN_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


@dataclass(frozen=True)
class Project:
    path: list[str]
    settings: dict[str, Any]  # over those of DJANGO_SETTINGS_MODULE
    databases: dict[str, dict[str, Any]]  # as resolved, so that a test database stays the test database
    modules: list[str]


def describe_project() -> Project:
    modules = {task.func.__module__ for task in registry.all_tasks() if task.func}  # first: it may extend the path
    names = ["QUEUEOPS", "TASKS"] if os.environ.get("DJANGO_SETTINGS_MODULE") else filter(str.isupper, dir(settings))
    return Project(
        path=list(sys.path),
        settings=_picklable({name: getattr(settings, name) for name in names if hasattr(settings, name)}),
        databases={alias: _picklable(connections[alias].settings_dict) for alias in connections},
        modules=sorted(modules - {"__main__"}),
    )


def main() -> None:
    # A supervisor may signal every process of the service, but shutting down is the coordinator's business.
    # A handler rather than SIG_IGN, which the programs that a job starts would inherit.
    for number in _SHUTDOWN_SIGNALS:
        signal.signal(number, lambda *_: None)
    os.register_at_fork(after_in_child=lambda: [signal.signal(n, signal.SIG_DFL) for n in _SHUTDOWN_SIGNALS])
    sock = socket.socket(fileno=int(sys.argv[1]))
    sock.set_inheritable(False)
    reader = Reader(sock)
    try:
        while not (messages := reader.read()):
            pass
        _set_up(messages[0][1])
        from queueops.executor.runner import Executor  # imports the models

        Executor(sock).serve(reader)
    except EOFError:
        os.killpg(0, signal.SIGKILL)  # the coordinator has gone
    except BaseException:
        crash()


def crash() -> NoReturn:
    """Print the exception and end at once, without waiting for threads, so that the coordinator sees why."""
    traceback.print_exc()
    os._exit(70)


def _set_up(project: Project) -> None:
    sys.path[:] = project.path
    if not os.environ.get("DJANGO_SETTINGS_MODULE"):
        settings.configure()
    for name, value in project.settings.items():
        setattr(settings, name, value)
    for alias, database in project.databases.items():
        # A connection that is kept between jobs may die while idle.
        settings.DATABASES.setdefault(alias, {}).update(database, CONN_HEALTH_CHECKS=True)
    django.setup()
    for module in project.modules:
        importlib.import_module(module)
    registry.discover()


def _picklable(values: Mapping[str, Any]) -> dict[str, Any]:
    kept = {}
    for name, value in values.items():
        try:
            pickle.dumps(value)
        except Exception:
            continue  # the executor has its own from the settings module
        kept[name] = value
    return kept
