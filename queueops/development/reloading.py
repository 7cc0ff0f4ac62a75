"""``--reload``: this process only watches the files, and runs its own command line again as the worker.

Django's own loop would not do. It kills its child outright, and ends when the child cannot import the models.
"""

import os
import signal
import subprocess
import threading
import time
from contextlib import suppress

from django.utils import autoreload

from queueops.development.debugger import in_debugger
from queueops.development.sources import Sources
from queueops.worker.log import logger
from queueops.worker.stop import Stop

RESTART = 3  # the exit code of a worker that has stopped for a reload alone, as in Django
_PIPE = "QUEUEOPS_RELOADER"  # the descriptor on which the worker hears from this process
_RELOAD = 0  # on that pipe; any other byte is the number of a signal
_TICK = 0.05


class Reloader:
    def __init__(self, *, burst: bool) -> None:
        self._burst = burst
        self._sources = Sources()
        self._look_at = 0.0
        self._signals: list[int] = []
        self._pipe: int | None = None

    def run(self) -> int:
        """Returns the exit code."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._pass_on)
        while not self._signals:
            code, changed = self._run_worker()
            if changed and code == RESTART and signal.SIGTERM not in self._signals:
                self._signals.clear()  # If there was a Ctrl-C, it went to a debugger.
            elif self._signals or (not changed and (code == 0 or self._burst)):
                return self._exit_code(code)
            elif not changed:
                how = f"exit code {code}" if code > 0 else f"signal {-code}"
                logger.warning("The worker has stopped with an error (%s). It starts again when a file is saved.", how)
                while not (self._signals or self._has_changed()):
                    time.sleep(_TICK)
        return 0

    def _exit_code(self, workers_code: int) -> int:
        """A negative code is the signal that killed the worker. One that was passed on from here is no failure."""
        if workers_code == RESTART or -workers_code in self._signals:
            return 0
        return workers_code if workers_code >= 0 else 128 - workers_code

    def _run_worker(self) -> tuple[int, bool]:
        """Its exit code, and whether a file has changed since it started."""
        theirs, self._pipe = os.pipe()
        environment = os.environ | {_PIPE: str(theirs)}
        worker = subprocess.Popen(autoreload.get_child_arguments(), env=environment, pass_fds=[theirs])
        os.close(theirs)
        for number in self._signals:
            self._tell(number)
        changed = False
        while worker.poll() is None:
            if not changed and (changed := self._has_changed()):
                self._tell(_RELOAD)
            time.sleep(_TICK)
        pipe, self._pipe = self._pipe, None
        os.close(pipe)
        autoreload.ensure_echo_on()  # A debugger may have left it off.
        if changed:
            self._sources.changed()  # The next worker has these too.
        return worker.returncode, changed

    def _has_changed(self) -> bool:
        if time.monotonic() < self._look_at:
            return False
        if file := self._sources.changed():
            logger.info("%s changed, reloading.", file)
        self._look_at = time.monotonic() + self._sources.SLEEP_TIME
        return file is not None

    def _pass_on(self, number: int, _: object) -> None:
        self._signals.append(number)
        self._tell(number)

    def _tell(self, byte: int) -> None:
        if self._pipe is not None:
            with suppress(OSError):  # It has just ended.
                os.write(self._pipe, bytes([byte]))


class ReloadedWorker:
    """The worker's end of the pipe. It also stops when the pipe closes, so that it never outlives the reloader."""

    def __init__(self, pipe: int) -> None:
        os.set_inheritable(pipe, False)
        self.pipe = pipe
        self.reloading = False

    @classmethod
    def find(cls) -> "ReloadedWorker | None":
        """None unless a ``Reloader`` has started this very process."""
        return cls(int(pipe)) if (pipe := os.environ.pop(_PIPE, None)) else None

    def listen(self, stop: Stop) -> None:
        threading.Thread(target=self._listen, args=[stop], name="queueops-reloader", daemon=True).start()

    def _listen(self, stop: Stop) -> None:
        while told := os.read(self.pipe, 1):
            if told[0] == _RELOAD:
                self.reloading = True
                stop.request()
            elif not (told[0] == signal.SIGINT and in_debugger()):
                stop.note_relayed_signal()
        stop.request()
