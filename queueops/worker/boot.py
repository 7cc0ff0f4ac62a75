"""Workers of queueops 0.1 start their executors here. One that does has had its code upgraded under it."""

import os
import pickle
import sys
from typing import Any

import django
from django.conf import settings

_WHY = "queueops has been upgraded on disk since this worker started, so the worker stops. Start it again."


class Project:
    """What such a worker pickles in its first message."""

    path: list[str]
    settings: dict[str, Any]


def main() -> None:
    """It knows nothing of versions, and would try for ever. Ask it to stop, as the dashboard does.

    A SIGTERM would be simpler, but would make the supervisor's own the second one, which skips the grace.
    """
    print(_WHY, file=sys.stderr, flush=True)
    with open(int(sys.argv[1]), "rb") as socket:
        socket.read(4)  # the message's length
        _, project = pickle.load(socket)
        sys.path[:] = project.path
        if not os.environ.get("DJANGO_SETTINGS_MODULE"):
            settings.configure(**project.settings)
        django.setup()
        _ask_parent_to_stop()
    sys.exit(1)


def _ask_parent_to_stop() -> None:
    from queueops import identity
    from queueops.models import Worker
    from queueops.rules.liveness import Verdict
    from queueops.store import db, workers

    for worker in db.rows(Worker).filter(pid=os.getppid(), stopping=False):
        if identity.judge(worker, db.now()).verdict is Verdict.ALIVE:  # and so it is on this machine
            workers.ask_to_stop(worker.id, actor="upgrade", note=_WHY)
