"""What `serve` does every second beside its workers: recovery, alerts and, in the demo, the customers' visits."""

import logging
import threading
from collections.abc import Callable

from django.db import close_old_connections, connections

from queueops.site import environment
from queueops.store import db
from queueops.worker.chores import alerting
from queueops.worker.chores.duties import recover
from queueops.worker.chores.maintenance import Chore, Rest

logger = logging.getLogger("queueops.serve")


def start(stopped: threading.Event) -> list[threading.Thread]:
    """A thread for each chore, which ends once ``stopped`` is set."""
    chores: list[Callable[[], None]] = [_recover, *(_round_of(chore, stopped) for chore in alerting.chores())]
    if environment.is_demo():
        from queueops.site.demo.customers import Customers

        chores.append(Customers().visit)
    threads = [threading.Thread(target=_every_second, args=[chore, stopped], daemon=True) for chore in chores]
    for thread in threads:
        thread.start()
    return threads


def _recover() -> None:
    for _ in recover("serve"):
        db.breathe()


def _round_of(chore: Chore, stopped: threading.Event) -> Callable[[], None]:
    """A worker that cannot start calls nobody, so this process takes turns at the alerts too."""

    def alert() -> None:
        for step in chore.steps():
            if stopped.wait(step.seconds if isinstance(step, Rest) else 0):
                return

    return alert


def _every_second(chore: Callable[[], None], stopped: threading.Event) -> None:
    failing = False
    while not stopped.is_set():
        try:
            chore()
            failing = False
        except Exception as error:
            # The database may be away for a while: say so once, and keep trying.
            if not failing:
                logger.warning("%s failed, and is retried every second: %r", chore.__qualname__, error)
            failing = True
            close_old_connections()
        stopped.wait(1)
    connections.close_all()
