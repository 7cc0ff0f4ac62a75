"""Start an executor as a copy of its worker's Django project."""

import functools
import gc
import importlib
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import django
from django.apps import apps
from django.conf import settings

from queueops import protocol, registry
from queueops.registry import extensions
from queueops.rules.text import message_of, storable

# By name, because Windows lacks SIGHUP and still imports this module.
SHUTDOWN_SIGNALS = tuple(each for each in signal.Signals if each.name in ("SIGTERM", "SIGINT", "SIGHUP"))
_CRASHED = 70


def main() -> None:
    """For a worker that has no ``manage.py`` to run again."""
    descriptor, workers_version = int(sys.argv[1]), sys.argv[2]
    del sys.argv[1:]
    become_executor(descriptor, workers_version)


def become_executor(descriptor: int, workers_version: str) -> NoReturn:
    """For a process that has been started afresh, and has imported whatever was on disk."""
    if workers_version != protocol.VERSION:
        os._exit(protocol.OTHER_VERSION)
    _serve(descriptor, is_forked=False)


def import_for_forking() -> Callable[[int], NoReturn]:
    """Import what every executor needs. Returns the function that makes an executor of a fork of this process."""
    importlib.import_module("queueops.executor.runner")
    return functools.partial(_serve, is_forked=True)


def _serve(descriptor: int, *, is_forked: bool) -> NoReturn:
    # A supervisor may signal every process of the service, but shutting down is the worker's business.
    # A handler rather than SIG_IGN, which the programs that a job starts would inherit.
    for number in SHUTDOWN_SIGNALS:
        signal.signal(number, lambda *_: None)
    sock = socket.socket(fileno=descriptor)
    sock.set_inheritable(False)
    sock.settimeout(None)  # whatever the project has given to socket.setdefaulttimeout
    reader = protocol.Reader(sock)
    try:
        while not (messages := reader.read()):
            pass
        boot = messages[0]
        assert isinstance(boot, protocol.Boot)
        _set_up(boot)
        if not is_forked:
            for extension in extensions.installed:
                extension.prepare_worker(boot.queues)
        from queueops.executor.runner import Runner  # imports the models

        if not is_forked and protocol.source_version() != protocol.VERSION:  # it was upgraded during those imports
            os._exit(protocol.OTHER_VERSION)
        runner = Runner(sock, boot.slots)
        extensions.tell(lambda each: each.executor_started())
        gc.freeze()  # The project stays loaded, so no collection need look through it again.
    except BaseException as error:
        with suppress(OSError):
            why = f"{type(error).__name__}: {storable(message_of(error), 500)}"
            protocol.Writer(sock).send(protocol.CannotStart(why))
        crash()
    try:
        runner.serve(reader)
    except BaseException:
        crash()


def crash() -> NoReturn:
    """Print the exception and end at once, without waiting for threads, so that the worker sees why."""
    if isinstance(sys.exception(), EOFError):
        os.killpg(0, signal.SIGKILL)  # the worker has gone
    with suppress(RuntimeError):  # no thread can be started
        threading.Timer(1, os._exit, [_CRASHED]).start()  # in case nobody reads what is printed
    with suppress(Exception):
        traceback.print_exc()
    os._exit(_CRASHED)


def _set_up(project: protocol.Boot) -> None:
    if not (settings.configured or os.environ.get("DJANGO_SETTINGS_MODULE")):
        settings.configure()
    for name, value in project.settings.items():
        setattr(settings, name, value)
    for alias, database in project.databases.items():
        # A connection that is kept between jobs may die while idle.
        settings.DATABASES.setdefault(alias, {}).update(database, CONN_HEALTH_CHECKS=True)
    if not apps.ready:
        django.setup()
    for module in project.modules:
        importlib.import_module(module)
    registry.discover()
