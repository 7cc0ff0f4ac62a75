"""Start a worker again and again, with a signal or an error just after each point of its start-up."""

import contextlib
import signal
from pkgutil import resolve_name
from unittest import mock

import django
from django.core.management import call_command

from tests.support.board import board

POINTS = [
    "queueops.worker.project.describe",
    "queueops.worker.connection.Connection.connect",
    "queueops.store.workers.register",
    "queueops.store.schedules.declared_schedules.declare",
    "queueops.store.workers.heartbeat",
    "queueops.store.workers.take_exclusive",
    "queueops.store.attempts.recovery.recover",
]


class Mishap(Exception):
    pass


def start_with(mishap, point):
    original, pending = resolve_name(point), [mishap]

    def sabotaged(*args, **kwargs):
        result = original(*args, **kwargs)
        if pending and pending.pop() == "error":
            raise Mishap
        if mishap == "signal":
            # Raised in this thread, the signal would wait for the main thread to wake, which a real one does not.
            signal.getsignal(signal.SIGTERM)(signal.SIGTERM, None)
        return result

    with mock.patch(point, sabotaged), contextlib.suppress(Mishap):
        call_command("runworker", "--exclusive=nightly")


if __name__ == "__main__":
    django.setup()
    from queueops.models import Event, Worker

    for point in POINTS:
        for mishap in ("signal", "error"):
            start_with(mishap, point)
            board.note("left", [point, mishap, Worker.objects.count(), Event.objects.filter(kind="claimed").count()])
