"""Workers of queueops 0.1 start their executors here. One that does has had its code upgraded under it."""

import os
import signal
import sys


def main() -> None:
    """Such a worker knows nothing of versions, and would try for ever. Have it stop, so that it is started again."""
    os.kill(os.getppid(), signal.SIGTERM)
    sys.exit("queueops has been upgraded on disk since this worker started, so the worker stops. Start it again.")
