"""Keep a worker process running for exactly as long as `serve` does."""

import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence

logger = logging.getLogger("queueops.serve")

# The child imports what the parent does, even from a checkout that was never installed.
CHILD = "import sys; sys.path[:] = {path!r}; from queueops.site.child import run; run({lifeline})"
STEADY_AFTER = 30.0
LONGEST_WAIT = 30.0


class SupervisedWorker:
    def __init__(self, arguments: Sequence[str]) -> None:
        self.arguments = arguments
        self.process: subprocess.Popen[bytes] | None = None
        self.started_at = self.start_at = 0.0
        self.wait = 0.0
        # Only this process holds the writing end, so the pipe closes however it dies, kill -9 included.
        self.lifeline, self._writing_end = os.pipe()

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def keep_running(self) -> None:
        now = time.monotonic()
        if self.process is not None and not self.running:
            self.wait = 1.0 if now - self.started_at > STEADY_AFTER else min(max(1.0, self.wait * 2), LONGEST_WAIT)
            code = self.process.returncode
            how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
            logger.warning("The worker (pid %d) %s; starting another in %d s", self.process.pid, how, self.wait)
            self.process, self.start_at = None, now + self.wait
        if self.process is None and now >= self.start_at:
            self.started_at = now
            self.process = subprocess.Popen(
                [sys.executable, "-c", CHILD.format(path=sys.path, lifeline=self.lifeline), *self.arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=[self.lifeline],
                # Otherwise one Ctrl-C would arrive twice, from the terminal and from us, and skip the grace.
                start_new_session=True,
            )

    def ask_to_stop(self) -> None:
        """The first request lets running jobs finish; the second aborts them."""
        if self.process is not None:
            self.process.send_signal(signal.SIGTERM)
