"""The worker process that `serve` starts: an ordinary `runworker` that also stops when its parent is gone."""

import os
import signal
import sys
import threading

from queueops.site.main import manage


def run(lifeline: int) -> None:
    os.set_inheritable(lifeline, False)
    threading.Thread(target=_stop_with_parent, args=[lifeline], daemon=True).start()
    sys.argv[:1] = ["queueops", "runworker"]
    manage()


def _stop_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.kill(os.getpid(), signal.SIGTERM)
